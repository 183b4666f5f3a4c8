// Package postgres is the store's dialect for PostgreSQL 13 or later, through
// the "pgx" driver of github.com/jackc/pgx/v5/stdlib, which importing it registers.
package postgres

import (
	"embed"
	"errors"
	"io/fs"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	_ "github.com/jackc/pgx/v5/stdlib" // registers "pgx"

	"github.com/oncemill/oncemill/internal/database/dialect"
	"github.com/oncemill/oncemill/store"
)

// Dialect returns the dialect to pass to [store.New].
func Dialect() store.Dialect { return store.Dialect(dialect.Wrap(impl{})) }

type impl struct{}

//go:embed migrations
var migrations embed.FS

func (impl) Migrations() fs.FS { return migrations }

func (impl) Syntax() dialect.Syntax {
	return dialect.Syntax{
		Name:       "postgres",
		Now:        "statement_timestamp()",
		NowPlus:    "statement_timestamp() + ?::bigint * interval '1 millisecond'",
		FromMillis: "timestamptz 'epoch' + ?::bigint * interval '1 millisecond'",
		ToMillis:   "floor(extract(epoch FROM %s) * 1000)::bigint",
		Random:     "(random() * 4e15)::bigint",
		UpdateByID: "UPDATE %s",
		DeleteByID: "DELETE FROM %s",
		Upsert:     "ON CONFLICT (%s) DO UPDATE SET %s",
	}
}

// Bind numbers the placeholders, and has all but inserts of values planned afresh: the
// outbox swings between empty and huge, and a plan cached while it was empty
// scans it whole.
func (impl) Bind(query string, args []any) (string, []any) {
	out := make([]byte, 0, len(query)+3*len(args))
	rest := query
	for i := range args {
		var before string
		before, rest, _ = strings.Cut(rest, "?")
		out = strconv.AppendInt(append(append(out, before...), '$'), int64(i+1), 10)
	}
	if !strings.HasPrefix(query, "INSERT") || strings.Contains(query, " WHERE id IN (") || len(args) > maxCachedArgs {
		args = append([]any{pgx.QueryExecModeExec}, args...)
	}
	return string(append(out, rest...)), args
}

// maxCachedArgs keeps multi-row inserts, of which each size is another
// statement, from crowding the user's statements out of the driver's cache.
const maxCachedArgs = 64

const stateReadOnly = "25006"

func (impl) Classify(err error) dialect.Class {
	e, ok := errors.AsType[*pgconn.PgError](err)
	if !ok {
		return dialect.Unknown
	}
	switch state := e.Code; {
	case state == "40001", // serialization failure
		state == "40P01", // deadlock
		state == "55P03": // lock not available
		return dialect.Conflict
	case state == "53100", state == "53300", // disk full, too many connections
		state == "57P01", state == "57P02", state == "57P03", // stopping, crashed, starting
		state == stateReadOnly:
		return dialect.Outage
	case strings.HasPrefix(state, "08"), // a pooler lost its server, but also a NUL byte in a statement
		state == "40003",                             // statement completion unknown
		e.Severity == "FATAL", e.Severity == "PANIC", // as from a session's timeouts
		e.SeverityUnlocalized == "FATAL", e.SeverityUnlocalized == "PANIC":
		return dialect.Unknown
	}
	return dialect.Refused
}

func sqlState(err error) string {
	if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		return e.Code
	}
	return ""
}
