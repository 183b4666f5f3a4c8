// Package engine is the store's transaction policy: claim, run, verify, commit, and
// whose fault a failure was. It has no SQL, which is in package tables.
//
// Start at [Engine.ApplyGroup] in apply.go. claim.go detects duplicates, failure.go
// classifies failures, queue.go holds writes back so that they can travel together, and
// result.go has what a caller gets back.
package engine

import (
	"context"
	"log/slog"
	"time"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/database"
	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/database/dialect"
	"github.com/oncemill/oncemill/internal/database/schema"
	"github.com/oncemill/oncemill/internal/tables"
	"github.com/oncemill/oncemill/internal/wire/identity"
)

// Engine is one database with the library's tables in it.
type Engine struct {
	db        *database.DB
	tables    *tables.Set
	cfg       Config
	id        int64
	consumers identity.Consumers
	// messages is the share of the pool for guarded messages.
	messages database.Share
	restores restoreDetector
	// simulation is nil outside a test.
	simulation *Simulation
}

// ID tells this store from any other.
func (e *Engine) ID() int64 { return e.id }

// Tables has the operations on each of the store's tables.
func (e *Engine) Tables() *tables.Set { return e.tables }

// Allows returns an error if the user's rights, or a change to the tables, would keep job from working.
func (e *Engine) Allows(job schema.Job) error { return e.db.Layout().Allows(job) }

// Logger is never nil.
func (e *Engine) Logger() *slog.Logger { return e.db.Logger() }

// classOf says what an error from the store's database means for trying again.
func (e *Engine) classOf(err error) dialect.Class { return e.db.Dialect().Classify(err) }

// Pool is for tests of the connections themselves. Other code asks [Engine.Tables] for an operation.
func (e *Engine) Pool() dbconn.Pool { return e.db.Pool() }

// CheckPrimary is [database.DB.CheckPrimary].
func (e *Engine) CheckPrimary(ctx context.Context) error { return e.db.CheckPrimary(ctx) }

// Places returns how many transactions of messages can be open at once.
func (e *Engine) Places() int {
	if e.db.Syntax().SingleWriter {
		return 1
	}
	return e.messages.Places(e.db.Pool())
}

// Observe passes an event to the observer, if there is one.
func (e *Engine) Observe(ctx context.Context, event oncemill.Event) {
	if e.cfg.Observer != nil {
		e.cfg.Observer(ctx, event)
	}
}

// Now returns the database's time.
func (e *Engine) Now(ctx context.Context) (time.Time, error) { return e.tables.Now(ctx) }

// KeyAttrs returns a key as log attributes.
func KeyAttrs(key oncemill.Key) []any {
	attrs := []any{"consumer", key.Consumer, "bizType", key.BizType, "bizId", key.BizID}
	if key.ExecuteTime != 0 {
		attrs = append(attrs, "executeTime", key.ExecuteTime)
	}
	return attrs
}

// Consumers holds the consumer names that this store's guards use.
func (e *Engine) Consumers() *identity.Consumers { return &e.consumers }
