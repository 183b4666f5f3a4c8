package sql

import (
	"context"
	stdsql "database/sql"
	"errors"
	"time"

	wmsql "github.com/ThreeDotsLabs/watermill-sql/v3/pkg/sql"
)

// dialect is what differs between the databases. A table is an unquoted name
// from [tableFor].
type dialect interface {
	// inspect checks the server, and says whether table names that differ only in
	// case are one table.
	inspect(ctx context.Context, db *stdsql.DB) (foldsCase bool, err error)
	// checkTables returns errUnsuitable if the table is set up in a way that can lose
	// messages. With an empty name it checks every topic's table and the group tables.
	checkTables(ctx context.Context, db *stdsql.DB, table string) error
	// tryOwnRight uses the one right that only this database asks of a subscriber.
	tryOwnRight(ctx context.Context, db *stdsql.DB, table string) (right string, err error)

	quote(name string) string
	// schema is watermill-sql's adapter for one table, whatever topic it is given.
	schema(table string) wmsql.SchemaAdapter
	statements() *statements
	// bind turns each ? into the database's placeholder.
	bind(query string) string
	// create makes the group tables and a topic's table. It is safe to repeat, and
	// to run from several processes at once.
	create(ctx context.Context, db *stdsql.DB, table string) error
	// runBriefly runs a statement that waits only briefly for its lock, since others queue behind it.
	runBriefly(ctx context.Context, db *stdsql.DB, query string) error

	// maxStatementBytes is the most data that one INSERT can carry.
	maxStatementBytes() int
	// insert returns nil once the rows are as durable as the server can make them.
	insert(ctx context.Context, db *stdsql.DB, q wmsql.Query) error
	// lastDrawn is the highest offset that the table has given out.
	lastDrawn(ctx context.Context, db *stdsql.DB, table string) (int64, error)
	// counterOf is an expression that changes with the table's counter, if that can fall behind the rows.
	counterOf(table string) string
	// mendCounter moves a counter that is below the table's highest offset past it.
	mendCounter(ctx context.Context, db *stdsql.DB, table string) (mended bool, err error)
	// awaitWriters returns nil once every transaction that had drawn an offset of
	// the table before the call has ended. It may give up with errWritersBusy. The
	// caller is waiting for the offsets between after and before.
	awaitWriters(ctx context.Context, db *stdsql.DB, table string, after, before int64) error
	classify(err error) errorKind
}

// statements is the SQL that the databases cannot share.
type statements struct {
	// addSlots is a format whose one verb takes rows of (topic, group, slot, offset, mark).
	addSlots string
	// heartbeat takes the topic, the group, the member, and twice the lease in microseconds.
	heartbeat string
	// now is the database's clock, comparable with expires_at.
	now string
	// extendLeases is a format that takes a condition on members, and then the lease in microseconds.
	// It fails at once if one of their rows is locked.
	extendLeases string
	// selectBriefly begins a SELECT that must not go on holding its tables once its caller has given up.
	selectBriefly string
	// createdAt is a message's created_at in microseconds, whatever the session's time zone.
	createdAt string
	// instant is created_at as Unix time in microseconds. It differs from createdAt where
	// the column has no time zone, and is then read in the session's.
	instant string
	// precision is the unit to which created_at is cut.
	precision time.Duration
	// limit is a format for a count of rows. It never parts rows that share an offset.
	limit string
	// stockUnacked holds for a message m that is after the row g of watermill-sql's own table of offsets.
	stockUnacked string
}

// errUnsuitable is wrapped by an error that names a setting and the remedy.
var errUnsuitable = errors.New("the database could lose messages")

type errorKind int

const (
	// kindOutage is anything that says nothing about the message or the config.
	kindOutage errorKind = iota
	// kindStaleConn means that the statement did nothing, and its connection has left the pool.
	kindStaleConn
	kindNoTable
	kindNoColumn
	kindBadMessage
	kindDenied
	kindBadConfig
)
