package engine

import (
	"log/slog"

	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/database/dialect"
	"github.com/oncemill/oncemill/internal/database/schema"
)

// ForReading returns an engine that must only be read from. Unlike [Open] it
// checks nothing and begins no transaction, so it serves on a replica, and on
// the damaged schema that an operator is looking into.
func ForReading(pool dbconn.Pool, d dialect.Dialect, l schema.Layout) *Engine {
	return &Engine{pool: pool, dialect: d, syntax: d.Syntax(), opts: options{Config{Logger: slog.Default()}, l}}
}
