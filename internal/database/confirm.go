package database

import (
	"context"
	"errors"
	"fmt"

	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/database/dialect"
)

// Confirm waits until a failover cannot undo what the statement that gave r saw or
// wrote. [dialect.Server] says how a database can show a commit that would be undone.
func (db *DB) Confirm(ctx context.Context, conn dbconn.Conn, r dialect.Receipt) error {
	if db.server == nil || r.Settled {
		return nil
	}
	return Unconfirmed(db.server.Confirm(ctx, conn, r, db.layout.Meta()))
}

// unconfirmedError hides its cause from Classify. The work has committed, so no
// error of the confirmation may pass for a refusal or a conflict of the work.
type unconfirmedError struct{ cause error }

// Unconfirmed marks err as a failure to confirm. Unconfirmed(nil) is nil.
func Unconfirmed(err error) error {
	if err == nil {
		return nil
	}
	return unconfirmedError{err}
}

func (e unconfirmedError) Error() string {
	return fmt.Sprint("cannot confirm that a synchronous standby has the commit: ", e.cause)
}

func (e unconfirmedError) Is(target error) bool {
	return !errors.Is(target, dbconn.ErrReadOnly) && errors.Is(e.cause, target)
}

// QueryConfirmed is [DB.Query] for rows that an ack may rest on. If each
// reports that one does, it returns only once a failover cannot undo that row.
func (db *DB) QueryConfirmed(ctx context.Context, each func(dbconn.Scan) (reliedOn bool, err error), query string, args ...any) error {
	reliedOn := false
	read := func(scan dbconn.Scan) error {
		relied, err := each(scan)
		reliedOn = reliedOn || relied
		return err
	}
	if db.server == nil {
		return db.Query(ctx, db.pool, read, query, args...)
	}
	query, args = db.dialect.Bind(query, args)
	return db.withConn(ctx, func(conn dbconn.Conn) error {
		r, err := db.server.Read(ctx, conn, read, query, args)
		if err != nil || !reliedOn {
			return err
		}
		return db.Confirm(ctx, conn, r)
	})
}

// CheckPrimary is for a caller that may only read for a long time, and so would not find
// that its connections are to a former primary. The pool replaces them if they are.
func (db *DB) CheckPrimary(ctx context.Context) error {
	if db.server == nil {
		return nil
	}
	query, args := db.dialect.Bind("SELECT 1", nil)
	return db.withConn(ctx, func(conn dbconn.Conn) error {
		if err := dbconn.CheckWritable(ctx, conn); err != nil {
			return err
		}
		r, err := db.server.Read(ctx, conn, func(scan dbconn.Scan) error { return scan(new(int)) }, query, args)
		if err != nil {
			return err
		}
		return db.Confirm(ctx, conn, r)
	})
}
