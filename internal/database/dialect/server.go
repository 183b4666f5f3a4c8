package dialect

import (
	"context"
	"errors"

	"github.com/oncemill/oncemill/internal/database/dbconn"
)

// Networked is a dialect whose database is a server, which can be out of reach,
// have standbys and fail over.
type Networked interface {
	// NewServer returns the state that one store keeps about its server.
	NewServer() Server
}

// Server is what a store needs to stay exact across failovers.
//
// A primary can show a commit that its synchronous standby lacks: somebody
// cancelled the wait for the standby, or the primary restarted during it. A
// failover then undoes the commit. So whatever is acked on the strength of a row
// must first be confirmed, by a later commit that did wait. The log reaches a
// standby in order, so that one vouches for all before it.
type Server interface {
	dbconn.Prober

	// Write runs one INSERT, UPDATE or DELETE that commits by itself, and Read one
	// SELECT. Both take what [Dialect.Bind] has made.
	Write(ctx context.Context, conn dbconn.Conn, query string, args []any) (int64, Receipt, error)
	Read(ctx context.Context, q dbconn.Querier, each func(dbconn.Scan) error, query string, args []any) (Receipt, error)
	// Commit calls commit, for the transaction in which r was given. It returns
	// what is left to confirm.
	Commit(conn dbconn.Conn, r Receipt, commit func() error) (Receipt, error)
	// Confirm returns once a failover cannot undo what the statement that gave r
	// saw or wrote. conn is that statement's, with no open transaction. meta names
	// the meta table.
	Confirm(ctx context.Context, conn dbconn.Conn, r Receipt, meta string) error

	// CanFly reports whether Fly takes a statement, which is one INSERT, UPDATE or DELETE.
	CanFly(s dbconn.Statement) bool
	// Fly runs statements in one round trip, in the transaction in which r was given. It
	// stops at the first that fails. It needs [Settings.Flights].
	Fly(ctx context.Context, conn dbconn.Conn, r Receipt, statements []dbconn.Statement) Flown

	// Incarnation changes when the server restarts or is replaced, and when the
	// table is made again.
	Incarnation(ctx context.Context, q dbconn.Querier, table string) (string, error)

	// Label returns the number by which Kill finds the session of the transaction
	// with that token.
	Label(ctx context.Context, conn dbconn.Conn, tx dbconn.Querier, token int64) (int64, error)
	// Kill ends that session and frees its locks, and reports whether it was there.
	// It never ends another, even behind a proxy or after a failover.
	Kill(ctx context.Context, q dbconn.Querier, label int64) (bool, error)
	// IsAnother reports whether q's server is not the one of the open transaction that has that
	// label, and in which r was given. It is false if that cannot be told.
	IsAnother(ctx context.Context, q dbconn.Querier, label int64, r Receipt) (bool, error)
}

// Flown is the result of [Server.Fly].
type Flown struct {
	// Rows holds how many rows each statement changed, as far as that is known.
	Rows []int64
	Err  error
	// Located is set if Err is from the first statement that Rows lacks.
	Located bool
}

// ErrNotFlown means that nothing was sent, and the statements must go one by one.
var ErrNotFlown = errors.New("these statements cannot share a round trip")

// Receipt is what a statement learned of its server in passing.
type Receipt struct {
	// Settled is set if there is nothing to confirm.
	Settled bool
	// Started tells the server from one that has taken its place.
	Started int64
	// Client is the driver's connection, which a wrapped driver hides from Raw.
	Client any
}
