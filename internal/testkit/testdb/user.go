package testdb

import (
	"net/url"
	"strings"

	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/internal/testkit/testenv"
)

// Schema is the name of the test's own schema, which on MySQL is a database.
func (db *DB) Schema() string {
	db.tb.Helper()
	var name string
	query := map[string]string{Postgres: "SELECT current_schema()", MySQL: "SELECT DATABASE()"}[db.Kind]
	require.NoError(db.tb, db.QueryRow(query).Scan(&name))
	return name
}

// User makes a user and returns a pool that logs in as it. Each grant reads
// "SELECT, INSERT ON table", where the table * means all of them.
func (db *DB) User(grants ...string) *DB {
	db.tb.Helper()
	name := testenv.Name("u")
	all := db.Schema() + ".*"
	if db.Kind == Postgres {
		all = "ALL TABLES IN SCHEMA " + db.Schema()
		db.MustExec("CREATE USER " + name + " PASSWORD 'secret'")
		db.MustExec("GRANT USAGE ON SCHEMA " + db.Schema() + " TO " + name)
		db.tb.Cleanup(func() { db.MustExec("DROP OWNED BY " + name + "; DROP USER " + name) })
	} else {
		db.MustExec("CREATE USER " + name + " IDENTIFIED BY 'secret'")
		db.tb.Cleanup(func() { db.MustExec("DROP USER " + name) })
	}
	for _, grant := range grants {
		db.MustExec("GRANT " + strings.Replace(grant, "*", all, 1) + " TO " + name)
	}
	u, err := url.Parse(db.URL)
	require.NoError(db.tb, err)
	u.User = url.UserPassword(name, "secret")
	return Open(db.tb, u.String())
}

// With returns a pool whose URL also has the options, given as name=value.
func (db *DB) With(options ...string) *DB {
	db.tb.Helper()
	rawURL := db.URL
	for _, option := range options {
		name, value, _ := strings.Cut(option, "=")
		rawURL = WithOption(db.tb, rawURL, name, value)
	}
	return Open(db.tb, rawURL)
}

// IsMariaDB reports whether a database of the kind [MySQL] is on the MariaDB server.
func (db *DB) IsMariaDB() bool { return db.Kind == MySQL && onMariaDB(db.tb) }

// UserName is the user that the pool logs in as.
func (db *DB) UserName() string {
	db.tb.Helper()
	u, err := url.Parse(db.URL)
	require.NoError(db.tb, err)
	return u.User.Username()
}
