package tables

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/oncemill/oncemill/internal/database"
	"github.com/oncemill/oncemill/internal/database/dbconn"
)

const (
	// A sweep takes five times as many rows as were added since the last, so a
	// backlog shrinks at any rate of traffic.
	sweepEvery, sweepChunk = 100, 500
	// sweepIdle is the longest gap between sweeps while rows trickle in.
	sweepIdle = time.Minute
	// sweepLimit bounds what a sweep adds to its caller's time.
	sweepLimit = 2 * time.Second
)

// Sweeper removes expired rows as a side job of adding new ones, so that a table
// stays bounded with nothing to schedule or to stop. The table has the columns
// entry_key and expires_at. Readers ignore an expired row, removed or not.
type Sweeper struct {
	db    *database.DB
	table string
	sql   struct{ expired, remove string }
	added atomic.Int64
	last  atomic.Pointer[time.Time]
}

func newSweeper(db *database.DB, table string) *Sweeper {
	s, render := &Sweeper{db: db, table: table}, renderer(db, table)
	s.sql.expired = render(`SELECT entry_key FROM {{table}} WHERE expires_at <= {{now}} ORDER BY expires_at LIMIT ?`)
	// The time is checked again, because a row may have been taken over since it was read.
	s.sql.remove = render(`{{deleteByEntryKey}} WHERE entry_key IN (...) AND expires_at <= {{now}}`)
	return s
}

// Tick is called for each row that is added, and sweeps when that is due. ctx
// must carry no open transaction. A failure is logged, and left to the next sweep.
func (s *Sweeper) Tick(ctx context.Context) {
	if s.due() {
		s.run(ctx)
	}
}

// TickIn is Tick for a row that is added in tx. A sweep inside it would hold
// its locks for as long as tx lasts, so this one starts after the commit.
func (s *Sweeper) TickIn(ctx context.Context, tx interface{ AfterCommit(func()) }) {
	if s.due() {
		tx.AfterCommit(func() { go s.run(context.WithoutCancel(ctx)) })
	}
}

func (s *Sweeper) due() bool {
	now, last := time.Now(), s.last.Load()
	due := s.added.Add(1)%sweepEvery == 0 || last == nil || now.Sub(*last) > sweepIdle
	return due && s.last.CompareAndSwap(last, &now)
}

func (s *Sweeper) run(ctx context.Context) {
	if err := s.sweep(ctx); err != nil && ctx.Err() == nil {
		s.db.Logger().WarnContext(ctx, "expired rows were not removed, and will be tried again", "table", s.table, "error", err)
	}
}

// sweep reads without locks and deletes by primary key, so it never stands in
// the way of a live row.
func (s *Sweeper) sweep(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, sweepLimit)
	defer cancel()
	var keys []any
	err := s.db.Query(ctx, s.db.Pool(), func(scan dbconn.Scan) error {
		var key []byte
		err := scan(&key)
		keys = append(keys, key)
		return err
	}, s.sql.expired, sweepChunk)
	if err != nil || len(keys) == 0 {
		return err
	}
	_, err = s.db.Write(ctx, withList(s.sql.remove, "?", len(keys)), keys...)
	return err
}
