// Package dburl opens any supported database by URL, for the project's own
// programs. It links all three drivers, so no library package may import it.
package dburl

import (
	"cmp"
	"database/sql"
	"errors"
	"fmt"
	"regexp"
	"strings"

	mysqldriver "github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/oncemill/oncemill/internal/database/dsn"
	"github.com/oncemill/oncemill/store"
	"github.com/oncemill/oncemill/store/mysql"
	"github.com/oncemill/oncemill/store/postgres"
	"github.com/oncemill/oncemill/store/sqlite"
)

// poolSize keeps a few processes together inside a server's default connection limit.
const poolSize = 16

var schemePattern = regexp.MustCompile(`^([a-zA-Z][a-zA-Z0-9+]*)://`)

// Name returns "mysql", "postgres" or "sqlite".
func Name(url string) (string, error) {
	const choices = "use postgres://, mysql:// or sqlite:PATH"
	if strings.HasPrefix(url, "sqlite:") {
		return "sqlite", nil
	}
	match := schemePattern.FindStringSubmatch(url)
	if match == nil {
		return "", errors.New("the database URL has no scheme: " + choices)
	}
	switch match[1] {
	case "postgres", "postgresql":
		return "postgres", nil
	case "mysql":
		return "mysql", nil
	}
	return "", fmt.Errorf("unknown database scheme %.80q: %s", match[1], choices)
}

// Open returns a pool, not yet connected, and its dialect.
func Open(url string) (*sql.DB, store.Dialect, error) {
	name, err := Name(url)
	if err != nil {
		return nil, store.Dialect{}, err
	}
	var db *sql.DB
	var d store.Dialect
	switch name {
	case "postgres":
		d = postgres.Dialect()
		db, err = openPostgres(url)
	case "mysql":
		d = mysql.Dialect()
		db, err = openMySQL(url)
	default:
		d = sqlite.Dialect()
		db, err = sqlite.Open(strings.TrimPrefix(strings.TrimPrefix(url, "sqlite:"), "//"))
	}
	if err != nil {
		return nil, d, err
	}
	db.SetMaxOpenConns(poolSize)
	db.SetMaxIdleConns(poolSize)
	return db, d, nil
}

func openPostgres(url string) (*sql.DB, error) {
	if _, err := dsn.Parse(url); err != nil {
		return nil, err
	}
	cfg, err := pgx.ParseConfig(url)
	if err != nil {
		// The outer error quotes the URL; the one inside names the option.
		return nil, fmt.Errorf("the PostgreSQL URL has a bad option: %w", cmp.Or(errors.Unwrap(err), dsn.ErrMalformed))
	}
	cfg.ConnectTimeout = cmp.Or(cfg.ConnectTimeout, dsn.ConnectTimeout)
	return stdlib.OpenDB(*cfg), nil
}

func openMySQL(url string) (*sql.DB, error) {
	cfg, err := dsn.MySQL(url)
	if err != nil {
		return nil, err
	}
	connector, err := mysqldriver.NewConnector(cfg)
	if err != nil {
		return nil, err
	}
	return sql.OpenDB(connector), nil
}

// Rebind turns ? placeholders into the $n that PostgreSQL takes, if name is "postgres".
func Rebind(name, query string) string {
	for n := 1; name == "postgres" && strings.Contains(query, "?"); n++ {
		query = strings.Replace(query, "?", fmt.Sprintf("$%d", n), 1)
	}
	return query
}
