package postgres

import (
	"bytes"
	"context"
	"errors"
	"strconv"
	"sync"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/database/dialect"
)

const (
	started = "(extract(epoch FROM pg_postmaster_start_time()) * 1000)::bigint"
	// waitForCommit overrides, for one transaction, a role or session that would
	// confirm a commit before the disk or the standby has it.
	waitForCommit = `CASE WHEN current_setting('synchronous_commit') IN ('off', 'local')
		THEN set_config('synchronous_commit', 'on', true) ELSE '' END`
	// sendWarnings keeps a session from hiding the one sign of a cancelled wait.
	sendWarnings = `CASE WHEN current_setting('client_min_messages') = 'error'
		THEN set_config('client_min_messages', 'warning', true) ELSE '' END`
	// receiptColumns ride on a statement that is sent anyway, so they are never stale
	// and cost no round trip.
	receiptColumns = "current_setting('synchronous_standby_names') = '', " + started + ", " + waitForCommit + " || " + sendWarnings
)

// receipt collects a [dialect.Receipt] from one statement.
type receipt struct{ dialect.Receipt }

// before puts r among the options that pgx takes ahead of a statement's arguments.
func (r *receipt) before(args []any) []any { return append([]any{r}, args...) }

// RewriteQuery changes nothing. It is how pgx hands over its connection through
// any wrapper of the driver.
func (r *receipt) RewriteQuery(_ context.Context, conn *pgx.Conn, sql string, args []any) (string, []any, error) {
	r.Client = conn
	return sql, args, nil
}

// after adds the destinations of receiptColumns.
func (r *receipt) after(dest ...any) []any { return append(dest, &r.Settled, &r.Started, new(string)) }

func (server) Write(ctx context.Context, conn dbconn.Conn, query string, args []any) (n int64, _ dialect.Receipt, err error) {
	var r receipt
	err = dbconn.QueryRow(ctx, conn, "WITH changed AS ("+query+" RETURNING 1) SELECT count(*), "+receiptColumns+" FROM changed",
		r.before(args), r.after(&n)...)
	return n, r.Receipt, err
}

func (server) Read(ctx context.Context, q dbconn.Querier, each func(dbconn.Scan) error, query string, args []any) (dialect.Receipt, error) {
	r := receipt{dialect.Receipt{Settled: true}} // if there is no row
	err := q.Query(ctx, func(scan dbconn.Scan) error {
		return each(func(dest ...any) error { return scan(r.after(dest...)...) })
	}, "SELECT found.*, "+receiptColumns+" FROM ("+query+") found", r.before(args)...)
	return r.Receipt, err
}

// Commit listens even if r knew of no standby, since one can be added at any time.
func (server) Commit(conn dbconn.Conn, r dialect.Receipt, commit func() error) (_ dialect.Receipt, err error) {
	r.Settled, err = commitsQuietly(conn, r, commit)
	return r, err
}

var errReplaced = errors.New("another server has taken the place of the one that answered")

// Confirm commits an empty message to the log: a transaction that logs nothing
// waits for no standby. A pooler may send it to a new primary, which would vouch
// for rows that it never had, hence the condition.
func (server) Confirm(ctx context.Context, conn dbconn.Conn, r dialect.Receipt, _ string) (err error) {
	for !r.Settled && err == nil {
		r.Settled, err = commitsQuietly(conn, r, func() error {
			n, err := conn.Exec(ctx, "SELECT pg_logical_emit_message(true, 'oncemill', ''), "+waitForCommit+
				", set_config('client_min_messages', 'warning', true) WHERE "+started+" = "+strconv.FormatInt(r.Started, 10))
			if err == nil && n == 0 {
				return errReplaced
			}
			return err
		})
	}
	return err
}

// commitsQuietly reports whether a commit came with no notice. One whose wait for
// the standby was cancelled succeeds, with only a WARNING. pgx gives notices to a
// callback of the pool's owner, which leaves its trace as the way to see them.
func commitsQuietly(conn dbconn.Conn, r dialect.Receipt, commit func() error) (bool, error) {
	client, ok := r.Client.(*pgx.Conn)
	if !ok {
		return false, errors.New("the driver did not pass on its pgx connection")
	}
	// Raw keeps out the goroutine on which database/sql ends a cancelled transaction.
	withFrontend := func(f func(*pgproto3.Frontend)) error {
		return conn.Raw(func(any) error {
			if pg := client.PgConn(); !pg.IsClosed() {
				f(pg.Frontend())
			}
			return nil
		})
	}
	var trace commitTrace
	if err := withFrontend(func(f *pgproto3.Frontend) { f.Trace(&trace, pgproto3.TracerOptions{SuppressTimestamps: true}) }); err != nil {
		return false, err
	}
	err := commit()
	_ = withFrontend((*pgproto3.Frontend).Untrace) // it fails only on a closed connection
	if err != nil {
		return false, err
	}
	return trace.quiet()
}

// commitTrace takes pgx's trace of one statement, a line per message. The server
// commits after the statement's last row, and before it reports completion.
type commitTrace struct {
	mu                 sync.Mutex
	noticed, completed bool
}

func (t *commitTrace) Write(line []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case t.completed:
	case bytes.HasPrefix(line, []byte("B\tDataRow\t")):
		t.noticed = false
	case bytes.HasPrefix(line, []byte("B\tNoticeResponse\t")):
		t.noticed = true
	case bytes.HasPrefix(line, []byte("B\tCommandComplete\t")):
		t.completed = true
	}
	return len(line), nil
}

func (t *commitTrace) quiet() (bool, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.completed {
		return false, errors.New("this version of pgx traces a commit in an unknown form")
	}
	return !t.noticed, nil
}
