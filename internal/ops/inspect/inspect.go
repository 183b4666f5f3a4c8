// Package inspect answers an operator's questions about a store, for the command
// line and the console alike. It only reads. Its types are the shapes of --json.
package inspect

import (
	"context"
	"time"

	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/tables"
)

// Store is the operator's view of one store.
type Store struct{ tables *tables.Set }

// Of returns the view of e.
func Of(e *engine.Engine) Store { return Store{e.Tables()} }

// Now is the database's time, which every stored time is measured by.
func (s Store) Now(ctx context.Context) (time.Time, error) { return s.tables.Now(ctx) }

// Stamp is how a time is shown to a person.
func Stamp(t time.Time) string { return t.UTC().Format("2006-01-02 15:04:05.000") }
