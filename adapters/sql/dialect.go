package sql

import (
	"context"
	stdsql "database/sql"

	wmsql "github.com/ThreeDotsLabs/watermill-sql/v3/pkg/sql"
)

// dialect is what differs between the databases. A table is an unquoted name
// from [tableFor].
type dialect interface {
	// inspect asks the server what the adapter must adapt to.
	inspect(ctx context.Context, db *stdsql.DB) (serverInfo, error)
	quote(name string) string
	// schema is watermill-sql's adapter for one table, whatever topic it is given.
	schema(table string) wmsql.SchemaAdapter
	statements() *groupStatements
	// bind turns each ? into the database's placeholder.
	bind(query string) string
	// create makes the group tables and a topic's table. It is safe to repeat, and
	// to run from several processes at once.
	create(ctx context.Context, db *stdsql.DB, table string) error
	// lastDrawn is the highest offset that the table has given out.
	lastDrawn(ctx context.Context, db *stdsql.DB, table string) (int64, error)
	// awaitWriters returns nil once every transaction that had drawn an offset of
	// the table before the call has ended. It may give up with errWritersBusy. The
	// caller is waiting for the offsets between after and before.
	awaitWriters(ctx context.Context, db *stdsql.DB, table string, after, before int64) error
	classify(err error) errorKind
}

type serverInfo struct {
	// foldsCase is set if table names that differ only in case are one table.
	foldsCase bool
	// maxStatementBytes is the most data that one INSERT can carry.
	maxStatementBytes int
}

// groupStatements are the statements on the group tables that the databases
// cannot share.
type groupStatements struct {
	// addSlots is a format whose one verb takes rows of (topic, group, slot).
	addSlots string
	// heartbeat takes the topic, the group, the member and the lease in microseconds.
	heartbeat string
	// now is the database's clock, comparable with expires_at.
	now string
}

type errorKind int

const (
	// kindOutage is anything that says nothing about the message or the config.
	kindOutage errorKind = iota
	kindNoTable
	kindBadMessage
	kindBadConfig
)
