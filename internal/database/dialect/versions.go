package dialect

import (
	"context"
	"time"

	"github.com/oncemill/oncemill/internal/database/dbconn"
)

// Versioned is a dialect whose deleted rows stay in the table and its indexes,
// in the way of every search, for as long as any snapshot could see them.
type Versioned interface {
	// Writers names the open transactions that have written to a table or are about
	// to. A name never comes again for another transaction, apart from [AnyWriter].
	// now is the database's time, in Unix milliseconds.
	Writers(ctx context.Context, q dbconn.Querier, table string) (names []string, now int64, err error)
	// Keepers lists whatever keeps deleted rows in the table from being cleared away.
	Keepers(ctx context.Context, q dbconn.Querier, table string) ([]Keeper, error)
}

// AnyWriter names a writer that may have had another name before.
const AnyWriter = "any"

// Keeper is a session, a prepared transaction or a replica that holds an old snapshot.
type Keeper struct {
	// Who describes it, and Remedy is how to end it.
	Who, Remedy string
	// Age is how long it has lasted, or 0 if the server does not say.
	Age time.Duration
	// Behind counts the writing transactions that have begun since its snapshot.
	Behind int64
	// Dead estimates the deleted rows that are still in the table.
	Dead int64
}
