package oncetest_test

import (
	"path/filepath"
	"testing"

	glebarez "github.com/glebarez/go-sqlite"
	gormsqlite "github.com/glebarez/sqlite"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	modernc "modernc.org/sqlite"

	"github.com/oncemill/oncemill/oncetest"
	"github.com/oncemill/oncemill/store/sqlite"
)

// Both drivers register the name "sqlite", so this file's imports are half of the test.
func TestBesideGlebarezSQLite(t *testing.T) {
	kit, stock := shop(t, oncetest.Config{})
	kit.CheckConsumer(deductStock, order("A-1"), stock)
	assert.IsType(t, &modernc.Driver{}, kit.DB().Driver())

	theirs, err := gorm.Open(gormsqlite.Open(filepath.Join(t.TempDir(), "theirs.db") + "?_pragma=journal_mode(WAL)&_txlock=immediate"))
	require.NoError(t, err)
	db, err := theirs.DB()
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, db.Close()) })
	assert.IsType(t, &glebarez.Driver{}, db.Driver(), "the program's own databases keep their driver")

	kit, stock = shop(t, oncetest.Config{DB: db, Dialect: sqlite.Dialect()})
	kit.CheckConsumer(deductStock, order("A-1"), stock)
}
