// Package inspect answers an operator's questions about a store, for the
// command line and the console alike. Its types are the shapes of --json.
package inspect

import (
	"context"
	"fmt"
	"time"

	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/ops/display"
)

// Store is the operator's view of one store.
type Store struct{ engine *engine.Engine }

// Of returns the view of e.
func Of(e *engine.Engine) Store { return Store{e} }

// Now is the database's time, which every stored time is measured by.
func (s Store) Now(ctx context.Context) (time.Time, error) { return s.engine.Now(ctx) }

func (s Store) query(ctx context.Context, each func(dbconn.Scan) error, query string, args ...any) error {
	return s.engine.Query(ctx, s.engine.Pool(), each, query, args...)
}

func (s Store) count(ctx context.Context, query string, args ...any) (n int64, err error) {
	err = s.query(ctx, func(scan dbconn.Scan) error { return scan(&n) }, query, args...)
	return n, err
}

func (s Store) millis(column string) string { return fmt.Sprintf(s.engine.Syntax().ToMillis, column) }

// clipped selects the start of a column that has no limit of its own.
func clipped(column string, bytes int) string { return fmt.Sprintf("substr(%s, 1, %d)", column, bytes) }

func text(dest *display.Text) any { return dbconn.Text((*string)(dest)) }

func utc(ms int64) time.Time { return time.UnixMilli(ms).UTC() }

// Stamp is how a time is shown to a person.
func Stamp(t time.Time) string { return t.UTC().Format("2006-01-02 15:04:05.000") }
