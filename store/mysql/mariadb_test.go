package mysql_test

import (
	"testing"

	"github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/internal/database/dialect"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
)

func init() { testdb.AlsoOnMariaDB() }

func TestEachSubtestIsOnItsServer(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		onMariaDB := db.Count("DUAL WHERE VERSION() LIKE '%MariaDB%'") == 1
		assert.Equal(t, t.Name() == "TestEachSubtestIsOnItsServer/mariadb", onMariaDB)
	}, testdb.MySQL)
}

// MariaDB answers before it hangs up. Were that a refusal, a COMMIT that got
// this answer would count as rolled back, which nobody knows.
func TestAKilledMariaDBSessionIsALostConnection(t *testing.T) {
	t.Parallel()
	db := testdb.Open(t, testenv.URL(t, testenv.MariaDB))
	_, err := db.ExecContext(t.Context(), "KILL CONNECTION_ID()")
	var answer *mysql.MySQLError
	require.ErrorAs(t, err, &answer)
	assert.Equal(t, dialect.Unknown, dialect.Handle(db.Dialect).Unwrap().Classify(err), "%v", err)
}
