package main

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/store"
)

// A key that an import leaves out would be applied again.
func TestImportDoesNotMissRowsThatTheSourceHides(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		db.Store(store.Config{})
		textbook(db, "processed", "UNIQUE (biz_type, biz_id)")
		for _, id := range "abcdefgh" {
			db.MustExec("INSERT INTO processed (biz_type, biz_id) VALUES ('orders', ?)", string(id))
		}
		line := []string{"import", "--table", "processed", "--consumer", "stock", "--yes", "--from"}
		if db.Kind == testdb.MySQL {
			assert.EqualValues(t, 8, on(t, db).json(exitOK, append(line, db.With("sql_select_limit=5").URL)...)["imported"])
			return
		}
		db.MustExec("ALTER TABLE processed ENABLE ROW LEVEL SECURITY; CREATE POLICY few ON processed USING (id < 3)")
		assert.Contains(t, on(t, db).exits(exitFailed, append(line, db.User("SELECT ON processed").URL)...).err, "row-level security")
	}, testdb.Postgres, testdb.MySQL)
}
