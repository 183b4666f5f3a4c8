package gormtx

import (
	"context"
	"database/sql"
	"errors"
	"strconv"
	"sync/atomic"

	"gorm.io/gorm"
)

// guarded is the store's transaction as GORM sees it. It must remain a
// [gorm.Tx], or a session with PrepareStmt would leave the transaction.
type guarded struct{ *sql.Tx }

var _ gorm.Tx = guarded{}

var errNotYours = errors.New("gormtx: only the store ends its transaction: return an error to roll back")

func (guarded) Commit() error   { return errNotYours }
func (guarded) Rollback() error { return errNotYours }

var savepoints atomic.Uint64

// BeginTx answers GORM's Begin.
func (g guarded) BeginTx(ctx context.Context, _ *sql.TxOptions) (gorm.ConnPool, error) {
	s := &savepoint{guarded: g, ctx: ctx, name: "SAVEPOINT gormtx_" + strconv.FormatUint(savepoints.Add(1), 10)}
	_, err := g.ExecContext(ctx, s.name)
	return s, err
}

// savepoint is a transaction that a handler has begun inside the store's.
type savepoint struct {
	guarded
	ctx   context.Context
	name  string
	ended atomic.Bool
}

func (s *savepoint) Commit() error   { return s.end("RELEASE ") }
func (s *savepoint) Rollback() error { return s.end("ROLLBACK TO ") }

// end does nothing the second time, so that a deferred Rollback is harmless.
func (s *savepoint) end(verb string) error {
	if s.ended.Swap(true) {
		return sql.ErrTxDone
	}
	_, err := s.ExecContext(s.ctx, verb+s.name)
	return err
}
