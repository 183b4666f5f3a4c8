package gormtx

import (
	"context"
	"database/sql"
	"errors"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"gorm.io/gorm"
)

// guarded is the store's transaction as GORM sees it. It must remain a
// [gorm.Tx], or a session with PrepareStmt would leave the transaction.
type guarded struct{ *sql.Tx }

var _ gorm.Tx = guarded{}

var errNotYours = errors.New("gormtx: only the store ends its transaction: return an error to roll back")

func (guarded) Commit() error   { return errNotYours }
func (guarded) Rollback() error { return errNotYours }

// undoLimit bounds a rollback to a savepoint. Past it the driver cuts the
// connection, which undoes everything.
const undoLimit = time.Minute

// ExecContext rolls back to a savepoint even once ctx has ended. GORM drops that
// statement's error, and the store would commit what it failed to undo.
func (g guarded) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	if strings.HasPrefix(query, undo) {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), undoLimit)
		defer cancel()
	}
	return g.Tx.ExecContext(ctx, query, args...)
}

const undo, release = "ROLLBACK TO ", "RELEASE "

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

func (s *savepoint) Commit() error   { return s.end(release) }
func (s *savepoint) Rollback() error { return s.end(undo) }

// end does nothing the second time, so that a deferred Rollback is harmless.
func (s *savepoint) end(verb string) error {
	if s.ended.Swap(true) {
		return sql.ErrTxDone
	}
	_, err := s.ExecContext(s.ctx, verb+s.name)
	if err != nil && verb == release { // a commit that fails keeps nothing
		_, _ = s.ExecContext(s.ctx, undo+s.name)
	}
	return err
}
