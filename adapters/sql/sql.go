// Package sql uses PostgreSQL, MySQL or MariaDB as the broker, for teams that have
// none. It serves postgres://, postgresql:// and mysql:// URLs.
//
// A topic is a table in watermill-sql's layout, created and written with that
// package's statements, so its publisher and subscriber can share the table.
// The reading is our own. The stock subscriber has one message in flight, inside
// a transaction that blocks publishers on MySQL, and on PostgreSQL it waits for
// every open transaction on the server. Here no transaction spans a delivery.
//
// Options, in the URL's query or in adapters.Config.Options:
//
//	poll_interval      the longest wait between reads of an idle topic (200ms)
//	lease              how long a silent member keeps its share of a group (15s)
//	max_connections    the size of the broker's own connection pool (16)
//	max_message_bytes  the limit on payload plus metadata (16777216)
//
// Any other name goes to the database driver, as in any URL of its own.
package sql

import (
	stdsql "database/sql"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5"

	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/internal/broker/driver"
)

// Option changes what [Driver] opens.
type Option func(*hooks)

type hooks struct {
	postgres []func(*pgx.ConnConfig)
	mysql    []func(*mysql.Config)
	pool     []func(*stdsql.DB)
}

// WithPostgresConfig lets edit change pgx's config before connecting.
func WithPostgresConfig(edit func(*pgx.ConnConfig)) Option {
	return func(h *hooks) { h.postgres = append(h.postgres, edit) }
}

// WithMySQLConfig lets edit change the MySQL driver's config before connecting.
func WithMySQLConfig(edit func(*mysql.Config)) Option {
	return func(h *hooks) { h.mysql = append(h.mysql, edit) }
}

// WithPool lets edit tune the connection pool, which the broker owns and closes.
func WithPool(edit func(*stdsql.DB)) Option {
	return func(h *hooks) { h.pool = append(h.pool, edit) }
}

// Driver returns the driver to pass to [adapters.Open].
func Driver(opts ...Option) adapters.Driver {
	var h hooks
	for _, opt := range opts {
		opt(&h)
	}
	return adapters.Driver(driver.New(driver.Spec{
		Schemes:   []string{"postgres", "postgresql", "mysql"},
		Options:   ownOptions,
		AnyOption: true,
		Open:      h.open,
	}))
}
