package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/tables"
)

// Reshard moves the records from one table to cfg.Shards tables, and forgets no
// key. From its start, guards that still use the old table wait as in an outage,
// until they are restarted with the new count. If it is cut short, run it again.
func Reshard(ctx context.Context, db *sql.DB, d Dialect, cfg Config) error {
	if db == nil {
		return errors.New("store: db is nil")
	}
	impl, layout, err := resolve(d, cfg)
	if err != nil {
		return err
	}
	if err := tables.Reshard(ctx, dbconn.FromDB(db), impl, layout); err != nil {
		return fmt.Errorf("store: reshard: %w", err)
	}
	return nil
}
