package sql_test

import (
	"context"
	stdsql "database/sql"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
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

// openWithPool opens a broker whose pool is full of idle connections.
// Each has run the statements.
func (d database) openWithPool(t *testing.T, opts []sql.Option, statements []string, changes ...func(*adapters.Config)) *adapters.Broker {
	t.Helper()
	require.NoError(t, d.Open(t).Declare(t.Context(), "orders", group))
	var pool *stdsql.DB
	d.Driver = sql.Driver(append(opts, sql.WithPool(func(db *stdsql.DB) { pool = db }))...)
	broker := d.Open(t, changes...)
	var conns []*stdsql.Conn
	for range pool.Stats().MaxOpenConnections {
		conn, err := pool.Conn(t.Context())
		require.NoError(t, err)
		conns = append(conns, conn)
		for _, statement := range statements {
			_, err := conn.ExecContext(t.Context(), statement)
			require.NoError(t, err)
		}
	}
	for _, conn := range conns {
		require.NoError(t, conn.Close())
	}
	return broker
}

// newUser makes a user with no rights on tables, and returns its name and the setting that logs in as it.
func (d database) newUser(t *testing.T) (string, func(*adapters.Config)) {
	t.Helper()
	name := testenv.Name("user")
	d.exec(t, "CREATE USER "+name+d.pick(" PASSWORD", " IDENTIFIED BY")+" 'oncemill'")
	t.Cleanup(func() { d.exec(t, d.pick("DROP OWNED BY "+name+"; ", "")+"DROP USER "+name) })
	return name, func(cfg *adapters.Config) { cfg.Username = name }
}

func publishTimeout(d time.Duration) func(*adapters.Config) {
	return func(cfg *adapters.Config) { cfg.PublishTimeout = d }
}

func subscribeError(t *testing.T, broker *adapters.Broker) error {
	t.Helper()
	subscriber := broker.Subscriber(group)
	defer subscriber.Close()
	_, err := subscriber.Subscribe(t.Context(), "orders")
	return err
}

func TestAPublishThatTheStandbyLacksIsNotConfirmed(t *testing.T) {
	t.Parallel()
	server := testenv.Reserve(t, testenv.Postgres)
	server.Configure("synchronous_standby_names = 'stopped'\nsynchronous_commit = off\nclient_min_messages = error")
	server.Start()
	d := newDatabase(t, testenv.Postgres, server.URL())
	const waiting = " FROM pg_stat_activity WHERE wait_event = 'SyncRep'"

	for _, setting := range []string{"on", "off"} {
		require.NoError(t, d.Open(t).Declare(t.Context(), "orders", group))
		broker := d.Open(t, option("synchronous_commit", setting))
		result := make(chan error, 1)
		go func() { result <- broker.Publisher().Publish("orders", at.Keyed(setting, "k")) }()
		require.Eventually(t, func() bool {
			var cancelled bool
			return len(result) > 0 || d.db.QueryRow("SELECT pg_cancel_backend(pid)"+waiting).Scan(&cancelled) == nil
		}, at.Patience, 10*time.Millisecond)
		err := at.Await(t, result, "the publish")
		assert.ErrorIs(t, err, oncemill.ErrUnavailable, setting)
		assert.ErrorContains(t, err, "standby", setting)
	}

	// A publish that times out leaves no session waiting.
	broker := d.Open(t, publishTimeout(time.Second))
	assert.ErrorIs(t, broker.Publisher().Publish("orders", at.Keyed("timed out", "k")), oncemill.ErrUnavailable)
	d.awaitCount(t, 0, "SELECT COUNT(*)"+waiting)
}

func TestConnectionsThatBecameReadOnlyAreDropped(t *testing.T) {
	onEach(t, func(t *testing.T, d database) {
		demote := []string{d.pick("SET default_transaction_read_only = on", "SET SESSION TRANSACTION READ ONLY")}
		publish(t, d.openWithPool(t, nil, demote), "orders", "a")
		assert.Equal(t, "a", at.Receive(t, at.Subscribe(t, d.openWithPool(t, nil, demote), "orders", group)).UUID)
	})
}

func TestAReadOnlyServerIsRefusedAtOpen(t *testing.T) {
	onEach(t, func(t *testing.T, d database) {
		setting := map[testenv.Service]string{
			testenv.Postgres: "default_transaction_read_only", testenv.MySQL: "transaction_read_only", testenv.MariaDB: "tx_read_only",
		}[d.service]
		_, err := adapters.Open(t.Context(), d.Config(option(setting, "on")), d.Driver)
		assert.ErrorContains(t, err, setting)
		assert.ErrorIs(t, err, oncemill.ErrUnavailable, "a failover may be under way")
	})
}

func TestAPoolOfSilentConnectionsCostsOneTimeout(t *testing.T) {
	onEach(t, func(t *testing.T, d database) {
		proxy, _ := d.Proxy(t)
		var moved atomic.Bool
		dial := func(ctx context.Context, network, addr string) (net.Conn, error) {
			if !moved.Load() {
				addr = proxy.Addr()
			}
			return new(net.Dialer).DialContext(ctx, network, addr)
		}
		broker := d.openWithPool(t, []sql.Option{
			sql.WithPostgresConfig(func(cfg *pgx.ConnConfig) { cfg.DialFunc = dial }),
			sql.WithMySQLConfig(func(cfg *mysql.Config) { cfg.DialFunc = dial }),
		}, nil, publishTimeout(5*time.Second))
		moved.Store(true)
		proxy.Stall()
		defer proxy.Cut()
		_ = broker.Publisher().Publish("orders", at.Keyed("may time out", "k"))
		publish(t, broker, "orders", "a")
	}, testenv.Postgres, testenv.MySQL)
}

func TestATableThatCanLoseMessagesIsRefused(t *testing.T) {
	onEach(t, func(t *testing.T, d database) {
		running := d.Open(t)
		require.NoError(t, running.Declare(t.Context(), "orders", group))
		faults := [][2]string{{"ALTER TABLE watermill_orders ENGINE=MyISAM", "ALTER TABLE watermill_orders ENGINE=InnoDB"}}
		if d.service == testenv.Postgres {
			faults = [][2]string{
				{"ALTER TABLE watermill_orders SET UNLOGGED", "ALTER TABLE watermill_orders SET LOGGED"},
				{"ALTER SEQUENCE watermill_orders_offset_seq CACHE 20", "ALTER SEQUENCE watermill_orders_offset_seq CACHE 1 INCREMENT 1 NO CYCLE"},
			}
		}
		for _, fault := range faults {
			d.exec(t, fault[0])
			_, err := adapters.Open(t.Context(), d.Config(), d.Driver)
			assert.ErrorContains(t, err, fault[1])
			assert.NotErrorIs(t, err, oncemill.ErrUnavailable)
			assert.ErrorContains(t, subscribeError(t, running), fault[1])
			d.exec(t, fault[1])
			require.NoError(t, subscribeError(t, d.Open(t)))
		}
	})
}

func TestASequenceCacheThatIsSetUnderARunningGroupLosesNothing(t *testing.T) {
	onEach(t, func(t *testing.T, d database) {
		c := d.consume(t)
		one, two := d.Open(t, option("max_connections", "1")), d.Open(t, option("max_connections", "1"))
		c.exec(t, "ALTER SEQUENCE "+c.table+"_offset_seq CACHE 20")
		publish(t, one, c.topic, "6")
		publish(t, two, c.topic, "26")
		c.expect(t, "6")
		at.Silent(t, c.messages)
		publish(t, one, c.topic, "7")
		c.exec(t, "ALTER SEQUENCE "+c.table+"_offset_seq CACHE 1")
		c.expect(t, "7", "26")
	}, testenv.Postgres)
}

// The grants are those in docs/brokers/sql.md.
func TestEachRightIsNeededAndNamed(t *testing.T) {
	onEach(t, func(t *testing.T, d database) {
		require.NoError(t, d.Open(t).Declare(t.Context(), "orders", group))
		publisher, asPublisher := d.newUser(t)
		d.exec(t, "GRANT INSERT ON watermill_orders TO "+publisher)
		if d.service == testenv.Postgres {
			d.exec(t, "GRANT USAGE ON watermill_orders_offset_seq TO "+publisher)
		}
		publish(t, d.Open(t, asPublisher), "orders", "a")

		user, asUser := d.newUser(t)
		rights := [][2]string{
			{"SELECT", "watermill_orders"},
			{"SELECT", "oncemill_group_slot"}, {"UPDATE", "oncemill_group_slot"},
			{"SELECT", "oncemill_group_member"}, {"INSERT", "oncemill_group_member"},
			{"UPDATE", "oncemill_group_member"}, {"DELETE", "oncemill_group_member"},
			{d.pick("SELECT", "LOCK TABLES"), d.pick("watermill_orders_offset_seq", "`"+d.name+"`.*")},
		}
		for _, right := range rights {
			d.exec(t, "GRANT "+right[0]+" ON "+right[1]+" TO "+user)
		}
		for _, right := range rights {
			d.exec(t, "REVOKE "+right[0]+" ON "+right[1]+" FROM "+user)
			broker := d.Open(t, asUser)
			err := subscribeError(t, broker)
			assert.ErrorContains(t, err, right[0], right)
			assert.NotErrorIs(t, err, oncemill.ErrUnavailable, right)
			require.NoError(t, broker.Close())
			d.exec(t, "GRANT "+right[0]+" ON "+right[1]+" TO "+user)
		}

		broker := d.Open(t, asUser)
		messages := at.Subscribe(t, broker, "orders", group)
		require.NoError(t, d.publishOpen(t, "orders", at.Keyed("leaves a hole", "k")).Rollback())
		publish(t, d.Open(t, asPublisher), "orders", "b")
		assert.Equal(t, []string{"a", "b"}, at.FirstArrivals(t, messages, 2))
		require.NoError(t, broker.Close())

		d.exec(t, "ALTER TABLE oncemill_group_slot DROP COLUMN last_read")
		assert.ErrorContains(t, subscribeError(t, d.Open(t, asUser)), "ALTER TABLE oncemill_group_slot ADD COLUMN last_read")
		require.NoError(t, d.Open(t).Declare(t.Context(), "orders", group))
		require.NoError(t, subscribeError(t, d.Open(t, asUser)))

		if d.service == testenv.Postgres {
			d.exec(t, "ALTER SEQUENCE watermill_orders_offset_seq RESTART")
			assert.ErrorContains(t, subscribeError(t, d.Open(t, asUser)), "as the table's owner")
			d.exec(t, "ALTER TABLE watermill_orders ENABLE ROW LEVEL SECURITY")
			_, err := adapters.Open(t.Context(), d.Config(asUser), d.Driver)
			assert.ErrorContains(t, err, "row-level security")
		}
	})
}

func TestANewSchemaOnTheSearchPathHidesNoTable(t *testing.T) {
	onEach(t, func(t *testing.T, d database) {
		c := d.consume(t)
		require.NoError(t, c.subscriber.Close())
		c.send(t, "backlog")
		d.exec(t, "CREATE SCHEMA tenant")

		broker := d.Open(t, option("search_path", "tenant,public"))
		require.NoError(t, broker.Declare(t.Context(), c.topic, group))
		require.NoError(t, broker.Declare(t.Context(), "another", group))
		d.awaitCount(t, 0, "SELECT COUNT(*) FROM pg_tables WHERE schemaname = 'tenant'")
		assert.Equal(t, "backlog", at.Receive(t, at.Subscribe(t, broker, c.topic, group)).UUID)

		_, err := adapters.Open(t.Context(), d.Config(option("search_path", "misspelt")), d.Driver)
		assert.ErrorContains(t, err, "search_path")
	}, testenv.Postgres)
}

// A URL that is written for a pooler often names a mode in which bytes are sent as bytea.
func TestPostgresSettingsOfAnotherApplication(t *testing.T) {
	onEach(t, func(t *testing.T, d database) {
		for _, mode := range []string{"simple_protocol", "exec"} {
			broker := d.Open(t, option("default_query_exec_mode", mode), option("description_cache_capacity", "0"),
				option("default_transaction_isolation", "serializable"), option("TimeZone", "Asia/Shanghai"), option("bytea_output", "escape"))
			topic := at.Topic(t, broker, group)
			sent := at.Keyed("a", "k")
			sent.Payload = []byte{0, '\\', 0xff}
			require.NoError(t, broker.Publisher().Publish(topic, sent))
			assert.True(t, sent.Equals(at.Receive(t, at.Subscribe(t, broker, topic, group))))
		}
	}, testenv.Postgres)
}

func TestMySQLWithUnsafeDefaultsLosesNothing(t *testing.T) {
	t.Parallel()
	for _, service := range []testenv.Service{testenv.MySQL, testenv.MariaDB} {
		t.Run(string(service), func(t *testing.T) {
			t.Parallel()
			server := testenv.Reserve(t, service)
			server.Configure("autocommit = 0\nsql-mode = ANSI\ntransaction-isolation = READ-UNCOMMITTED\nmax-allowed-packet = 4M\n" +
				"character-set-server = latin1\nauto-increment-increment = 3\nlog-bin = binlog\nbinlog-format = STATEMENT")
			server.Start()
			d := newDatabase(t, service, server.URL())
			server.Ctl("-e", "SET GLOBAL sql_select_limit = 5, GLOBAL sql_safe_updates = 1")
			// A connection keeps the packet size that it began with.
			d.Driver = sql.Driver(sql.WithPool(func(db *stdsql.DB) { db.SetConnMaxLifetime(300 * time.Millisecond) }))
			broker := d.Open(t)
			topic := at.Topic(t, broker, group)

			sent := at.Numbered(5, 1)
			for _, msg := range sent {
				msg.Payload, msg.Metadata["note"] = make([]byte, 900_000), "tea 🍵"
			}
			sent[0].Payload = make([]byte, 3<<20)
			require.NoError(t, broker.Publisher().Publish(topic, sent[0]))

			server.Ctl("-e", "SET GLOBAL max_allowed_packet = 1048576")
			require.NoError(t, broker.Declare(t.Context(), "probes"))
			require.Eventually(t, func() bool {
				return oncemill.IsPermanent(broker.Publisher().Publish("probes", message.NewMessage("big", make([]byte, 1<<20))))
			}, at.Patience, 200*time.Millisecond, "the lower limit must be noticed")
			require.NoError(t, broker.Publisher().Publish(topic, sent[1:]...))
			require.NoError(t, broker.Close())

			broker = d.Open(t)
			messages := at.Subscribe(t, broker, topic, group)
			for _, msg := range sent {
				assert.True(t, msg.Equals(at.Receive(t, messages)))
			}
			d.db.SetMaxOpenConns(1)
			d.exec(t, "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ")
			uncommitted := d.publishOpen(t, topic, at.Keyed("uncommitted", "k"))
			at.Silent(t, messages)
			require.NoError(t, uncommitted.Rollback())
			require.NoError(t, broker.Close())

			// The test's user could write there all the same, as an administrator.
			server.Ctl("-e", "SET GLOBAL read_only = ON")
			_, err := adapters.Open(t.Context(), d.Config(), d.Driver)
			assert.ErrorContains(t, err, "read_only")
		})
	}
}
