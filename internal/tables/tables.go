// Package tables holds the SQL on the store's own tables: one type per table, with
// a named operation for each thing that the library does to it.
//
// An operation that takes a tx runs in that transaction. Any other reads through
// the pool, or writes with one statement that commits by itself.
//
// Each statement is written whole, and rendered once for the store's dialect and
// table names. render.go lists the words that a statement may use.
package tables

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/oncemill/oncemill/internal/database"
	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/database/dialect"
	"github.com/oncemill/oncemill/internal/database/schema"
)

// Set is the tables of one store.
type Set struct {
	Records     *Records
	Outbox      *Outbox
	DeadLetters *DeadLetters
	Waiting     *Waiting
	Runs        *Runs
	Responses   *Responses
	Tokens      *Tokens
	Leases      *Leases
	Consumers   *Consumers
	Holdings    *Holdings
	User        UserTables

	Sent            *Sent
	Routes          *Routes
	Reconciliations *Reconciliations
	History         *History
	Evidence        *Evidence
	Eraser          Eraser

	WaitingReport *WaitingReport
	LeaseReport   *LeaseReport
	// Health is rendered when it is first asked for, since most programs never do.
	Health func() *Health

	db  *database.DB
	now string
	// agenda is rendered only if a test asks for it.
	agenda func() string
}

// New renders every table's statements for db.
func New(db *database.DB) *Set {
	return &Set{
		Records: newRecords(db), Outbox: newOutbox(db), DeadLetters: newDeadLetters(db), Waiting: newWaiting(db), Runs: newRuns(db),
		Responses: newResponses(db), Tokens: newTokens(db), Leases: newLeases(db), User: UserTables{db},
		Consumers: newConsumers(db), Holdings: newHoldings(db),
		Sent: newSent(db), Routes: newRoutes(db), Reconciliations: newReconciliations(db), History: newHistory(db),
		Evidence: newEvidence(db), Eraser: Eraser{db},

		WaitingReport: newWaitingReport(db), LeaseReport: newLeaseReport(db),
		Health: sync.OnceValue(func() *Health { return newHealth(db) }),

		db: db, now: renderer(db, "")(`SELECT {{millis now}}`),
		agenda: sync.OnceValue(func() string { return renderer(db, "")(outboxStates.Replace(readAgenda)) }),
	}
}

// Now returns the database's time, by which every stored time is measured.
func (s *Set) Now(ctx context.Context) (time.Time, error) {
	var ms int64
	err := dbconn.QueryRow(ctx, s.db.Pool(), s.now, nil, &ms)
	return time.UnixMilli(ms).UTC(), err
}

// IDsIn returns those of bizIDs that some row of a table has. The table must have an index on biz_id.
func (s *Set) IDsIn(ctx context.Context, table string, bizIDs []string) (present []string, err error) {
	err = s.db.Query(ctx, s.db.Pool(), func(scan dbconn.Scan) error {
		present = append(present, "")
		return scan(dbconn.Text(&present[len(present)-1]))
	}, withList("SELECT DISTINCT biz_id FROM "+table+" WHERE biz_id IN (...)", "?", len(bizIDs)), appendAsBytes(nil, bizIDs)...)
	return present, err
}

// Layout names the tables, and knows what this user may do to them.
func (s *Set) Layout() schema.Layout { return s.db.Layout() }

// IsConflict reports whether err says that a transaction lost to another, and may be run again.
func (s *Set) IsConflict(err error) bool { return s.db.Dialect().Classify(err) == dialect.Conflict }

// ErrNotFound means that no row has the given id.
var ErrNotFound = errors.New("oncemill: no such message")

// found turns a statement that changed no row into [ErrNotFound].
func found(changed int64, err error) error {
	if err == nil && changed == 0 {
		return ErrNotFound
	}
	return err
}

const maxErrorBytes = 8 << 10

// ErrorText returns as much of an error as is stored.
func ErrorText(err error) []byte {
	text := err.Error()
	return []byte(text[:min(len(text), maxErrorBytes)])
}
