package sql_test

import (
	stdsql "database/sql"
	"fmt"
	"testing"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/adapters/sql"
	at "github.com/oncemill/oncemill/internal/testkit/adaptertest"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
)

func TestBadSettingsAreNamed(t *testing.T) {
	onEach(t, func(t *testing.T, d database) {
		const password = "wr0ng/p@ss"
		for want, change := range map[string]func(*adapters.Config){
			"poll_intervall":  option("poll_intervall", "1s"),
			"poll_interval":   option("poll_interval", "soon"),
			"lease":           option("lease", "10ms"),
			"max_connections": option("max_connections", "0"),
			"(?i)password":    func(cfg *adapters.Config) { cfg.Password = password },
		} {
			_, err := adapters.Open(t.Context(), d.Config(change), d.Driver)
			require.Error(t, err, want)
			assert.Regexp(t, want, err.Error())
			assert.NotContains(t, err.Error(), password)
			assert.NotErrorIs(t, err, oncemill.ErrUnavailable)
		}
	})
}

func TestHooksReachTheNativeConfig(t *testing.T) {
	onEach(t, func(t *testing.T, d database) {
		var pool *stdsql.DB
		d.Driver = sql.Driver(
			sql.WithPostgresConfig(func(cfg *pgx.ConnConfig) { cfg.RuntimeParams["application_name"] = "hooked" }),
			sql.WithMySQLConfig(func(cfg *mysql.Config) { cfg.Params = map[string]string{"@name": "'hooked'"} }),
			sql.WithPool(func(db *stdsql.DB) { pool = db }),
		)
		d.Open(t)
		query := d.pick("SHOW application_name", "SELECT @name")
		var got string
		require.NoError(t, pool.QueryRow(query).Scan(&got))
		assert.Equal(t, "hooked", got)
	})
}

// The test servers have no certificate that the system trusts, or no TLS at all.
func TestTLSNeverFallsBack(t *testing.T) {
	onEach(t, func(t *testing.T, d database) {
		lenient := option("tls", "preferred")
		if d.service == testenv.Postgres {
			lenient = option("sslmode", "prefer")
		}
		d.Open(t, lenient)
		_, err := adapters.Open(t.Context(), d.Config(lenient, func(cfg *adapters.Config) { cfg.TLS.Enabled = true }), d.Driver)
		require.Error(t, err)
		assert.Regexp(t, "(?i)tls", err.Error())
	})
}

func TestMySQLOverTLS(t *testing.T) {
	d := newDatabase(t, testenv.MySQL, testenv.URL(t, testenv.MySQL))
	var pool *stdsql.DB
	d.Driver = sql.Driver(sql.WithPool(func(db *stdsql.DB) { pool = db }))
	d.Open(t, func(cfg *adapters.Config) { cfg.TLS.InsecureSkipVerify = true })
	var name, cipher string
	require.NoError(t, pool.QueryRow("SHOW STATUS LIKE 'Ssl_cipher'").Scan(&name, &cipher))
	assert.NotEmpty(t, cipher)
}

func TestACallLargerThanOneStatement(t *testing.T) {
	onEach(t, func(t *testing.T, d database) {
		broker := d.Open(t)
		topic := at.Topic(t, broker, group)
		// More than the 65,535 parameters that a statement may have.
		sent := at.Numbered(22_000, 1)
		// More, too, than one read takes.
		sent[1].Payload, sent[2].Payload, sent[3].Payload = make([]byte, 5<<20), make([]byte, 9<<20), make([]byte, 3<<20)
		require.NoError(t, broker.Publisher().Publish(topic, sent...))
		d.awaitCount(t, len(sent), "SELECT COUNT(*) FROM watermill_"+topic)
		assert.Equal(t, sent[:1100].IDs(), at.FirstArrivals(t, at.Subscribe(t, broker, topic, group), 1100))
		d.awaitCount(t, 9<<20, fmt.Sprintf("SELECT MAX(LENGTH(payload)) FROM watermill_%s", topic))
	})
}
