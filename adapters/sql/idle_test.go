package sql_test

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/adapters/sql"
	at "github.com/oncemill/oncemill/internal/testkit/adaptertest"
)

// statementCounter counts the statements that a broker's idle polls send, and those that a subscription sends for itself.
type statementCounter struct {
	mu sync.Mutex
	// These start again from 0 at each statement of a subscription's own.
	rowPolls, outlinePolls, renewals int
}

func (c *statementCounter) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	return countedConn{conn, c}, nil
}

type countedConn struct {
	net.Conn

	counter *statementCounter
}

func (conn countedConn) Write(p []byte) (int, error) {
	has := func(text string) bool { return bytes.Contains(p, []byte(text)) }
	c := conn.counter
	c.mu.Lock()
	switch {
	case has("CONCAT_WS"):
		c.outlinePolls++
	case has(") AS v"):
		c.rowPolls++
	case has("FOR UPDATE NOWAIT"):
		c.renewals++
	case has("payload, metadata FROM"), has("UNION ALL"), has("INSERT INTO oncemill_group_member"), has("last_read"):
		c.rowPolls, c.outlinePolls, c.renewals = 0, 0, 0
	}
	c.mu.Unlock()
	return conn.Conn.Write(p)
}

// awaitIdle waits until each shared poll has run while no subscription did anything for itself.
func (c *statementCounter) awaitIdle(t *testing.T) {
	t.Helper()
	require.Eventually(t, func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		return c.rowPolls > 2 && c.outlinePolls > 0 && c.renewals > 1
	}, at.Patience, 20*time.Millisecond)
}

// idleTopics returns n topics that one broker has consumed, once its subscriptions are all idle.
func (d database) idleTopics(t *testing.T, n int) []*consumed {
	t.Helper()
	counter, counted := &statementCounter{}, d
	counted.Driver = sql.Driver(
		sql.WithPostgresConfig(func(cfg *pgx.ConnConfig) { cfg.DialFunc = counter.dial }),
		sql.WithMySQLConfig(func(cfg *mysql.Config) { cfg.DialFunc = counter.dial }))
	sender := d.Open(t, option("lease", "2s"))
	broker := counted.Open(t, option("lease", "2s"), option("poll_interval", "50ms"), option("max_connections", "8"), func(cfg *adapters.Config) {
		cfg.PublishTimeout = time.Hour // so that no timeout ends a wait for a lock
	})
	topics := make([]*consumed, n)
	for i := range topics {
		c := &consumed{database: d, broker: broker, topic: at.Topic(t, sender, group)}
		c.table = "watermill_" + c.topic
		c.start(t)
		c.broker = sender
		c.send(t, ids("old", 5)...)
		at.FirstArrivals(t, c.messages, 5)
		topics[i] = c
	}
	counter.awaitIdle(t)
	return topics
}

// These share their subscriptions, because it takes two rounds of the slowest poll to see them idle.
func TestIdleSubscriptionsShareTheirStatements(t *testing.T) {
	onEach(t, func(t *testing.T, d database) {
		topics := d.idleTopics(t, 6)
		t.Run("and miss no change", func(t *testing.T) { testChangesWhileIdle(t, topics[0], topics[1], topics[2], topics[3]) })
		t.Run("and pass a locked or missing table", func(t *testing.T) { testLockedTable(t, topics[0], topics[4], topics[5]) })
		t.Run("and pass a locked member", func(t *testing.T) { testLockedMember(t, d) })
	})
}

func testChangesWhileIdle(t *testing.T, grown, refilled, setBack, joined *consumed) {
	d := grown.database
	grown.send(t, "new")
	d.exec(t, fmt.Sprintf("UPDATE oncemill_group_slot SET offset_acked = 4 WHERE topic = '%s'", setBack.topic))
	at.Subscribe(t, joined.broker, joined.topic, group)
	refilled.truncate(t)
	refilled.send(t, ids("new", 5)...)

	grown.expect(t, "new")
	grown.awaitAcked(t, 6)
	setBack.expect(t, "old-5")
	d.awaitCount(t, 2, fmt.Sprintf("SELECT COUNT(DISTINCT member_id) FROM oncemill_group_slot WHERE member_id <> '' AND topic = '%s'", joined.topic))
	refilled.expect(t, ids("new", 5)...)
}

// hold runs a statement that takes a lock, which lasts until the test ends.
func (d database) hold(t *testing.T, query string) {
	t.Helper()
	db := connect(t, d.URL)
	tx, err := db.Begin()
	require.NoError(t, err)
	t.Cleanup(func() { _ = tx.Rollback() })
	_, err = tx.Exec(query)
	require.NoError(t, err)
}

func testLockedTable(t *testing.T, free, dropped, locked *consumed) {
	d := free.database
	d.hold(t, fmt.Sprintf(d.pick("LOCK %s", "LOCK TABLES %s WRITE"), locked.table))
	free.send(t, "beside a lock")
	free.expect(t, "beside a lock")
	// A shared statement that went on waiting for the locked table would hold this one.
	ctx, cancel := context.WithTimeout(t.Context(), at.Patience)
	defer cancel()
	_, err := d.db.ExecContext(ctx, "DROP TABLE "+dropped.table)
	require.NoError(t, err)
	free.send(t, "beside a missing table")
	free.expect(t, "beside a missing table")
}

// It locks the last row, which a shared statement reaches with all the others in hand.
func testLockedMember(t *testing.T, d database) {
	var topic, member, latest string
	var members int
	require.NoError(t, d.db.QueryRow(`SELECT topic, member_id, COUNT(*) OVER () FROM oncemill_group_member
		ORDER BY topic DESC, member_id DESC LIMIT 1`).Scan(&topic, &member, &members))
	d.hold(t, fmt.Sprintf("SELECT 1 FROM oncemill_group_member WHERE topic = '%s' AND group_name = '%s' AND member_id = '%s' FOR UPDATE", topic, group, member))
	require.NoError(t, d.db.QueryRow("SELECT CONCAT(MAX(expires_at)) FROM oncemill_group_member").Scan(&latest))
	d.awaitCount(t, members-1, fmt.Sprintf("SELECT COUNT(*) FROM oncemill_group_member WHERE expires_at - INTERVAL '1' SECOND > '%s'", latest))
}
