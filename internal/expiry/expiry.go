// Package expiry removes expired rows as a side job of adding new ones, so that
// a table stays bounded with nothing to schedule or to stop. Readers ignore an
// expired row whether or not it has been removed.
package expiry

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/database/dialect"
	"github.com/oncemill/oncemill/internal/engine"
)

const (
	// A sweep takes five times as many rows as were added since the last, so a
	// backlog shrinks at any rate of traffic.
	every, chunk = 100, 500
	// idle is the longest gap between sweeps while rows trickle in.
	idle = time.Minute
	// limit bounds what a sweep adds to its caller's time.
	limit = 2 * time.Second
)

// Sweeper tends one table that has the columns entry_key and expires_at.
type Sweeper struct {
	engine *engine.Engine
	table  string
	added  atomic.Int64
	last   atomic.Pointer[time.Time]
}

// New returns a sweeper for the table.
func New(e *engine.Engine, table string) *Sweeper { return &Sweeper{engine: e, table: table} }

// Tick is called for each row that is added, and sweeps when that is due. ctx
// must carry no open transaction. A failure is logged, and left to the next sweep.
func (s *Sweeper) Tick(ctx context.Context) {
	if s.due() {
		s.run(ctx)
	}
}

// TickIn is Tick for a row that is added in tx. A sweep inside it would hold
// its locks for as long as tx lasts, so this one starts after the commit.
func (s *Sweeper) TickIn(ctx context.Context, tx *engine.Tx) {
	if s.due() {
		tx.AfterCommit(func() { go s.run(context.WithoutCancel(ctx)) })
	}
}

func (s *Sweeper) due() bool {
	now, last := time.Now(), s.last.Load()
	due := s.added.Add(1)%every == 0 || last == nil || now.Sub(*last) > idle
	return due && s.last.CompareAndSwap(last, &now)
}

func (s *Sweeper) run(ctx context.Context) {
	if err := s.sweep(ctx); err != nil && ctx.Err() == nil {
		s.engine.Logger().WarnContext(ctx, "expired rows were not removed, and will be tried again", "table", s.table, "error", err)
	}
}

// sweep reads without locks and deletes by primary key, so it never stands in
// the way of a live row.
func (s *Sweeper) sweep(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	e := s.engine
	expired := "expires_at <= " + e.Syntax().Now
	var keys []any
	err := e.Query(ctx, e.Pool(), func(scan dbconn.Scan) error {
		var key []byte
		err := scan(&key)
		keys = append(keys, key)
		return err
	}, "SELECT entry_key FROM "+s.table+" WHERE "+expired+" ORDER BY expires_at LIMIT ?", chunk)
	if err != nil || len(keys) == 0 {
		return err
	}
	// A row may have been taken over since it was read.
	_, err = e.Write(ctx, Delete(e, s.table)+" WHERE entry_key IN ("+dialect.List("?", len(keys))+") AND "+expired, keys...)
	return err
}

// Delete begins a statement that removes rows by entry_key.
func Delete(e *engine.Engine, table string) string {
	if e.Syntax().SingleWriter {
		// There DeleteByID means the row id, and forbids the index on entry_key.
		return "DELETE FROM " + table
	}
	return fmt.Sprintf(e.Syntax().DeleteByID, table)
}

// OrKeep ends an INSERT that leaves an existing row as it is. It waits for a
// transaction that holds the key, and locks the row.
func OrKeep(e *engine.Engine, table string) string {
	return " " + fmt.Sprintf(e.Syntax().Upsert, "entry_key", "expires_at = "+table+".expires_at")
}
