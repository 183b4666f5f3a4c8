package dialect

import (
	"context"

	"github.com/oncemill/oncemill/internal/database/dbconn"
)

// Rows is the SQL for working on the user's own tables.
type Rows interface {
	// Quote quotes a name that holds only letters, digits and underscores.
	Quote(name string) string
	// Placeholders is Bind for values of any type, which must reach the driver as
	// they would from the user's own statement.
	Placeholders(query string) string
	// ForUpdate ends a SELECT that must lock its rows and see their latest state.
	ForUpdate() string
}

// TryLocker is a dialect whose server has named locks, which die with their
// connection. They are a courtesy: nothing may be correct only because of one.
type TryLocker interface {
	// TryLock takes the lock of that number for tx, or reports false at once.
	TryLock(ctx context.Context, tx dbconn.Querier, number int64) (bool, error)
	// Unlock must follow before tx ends, unless its connection is then closed.
	Unlock(ctx context.Context, tx dbconn.Querier, number int64) error
}
