package sql_test

import (
	"fmt"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/adapters"
	at "github.com/oncemill/oncemill/internal/testkit/adaptertest"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
)

// consumed is a topic whose group has acked and committed old-1 to old-5.
type consumed struct {
	database

	broker       *adapters.Broker
	topic, table string
	subscriber   message.Subscriber
	messages     <-chan *message.Message
}

func (d database) consume(t *testing.T) *consumed {
	t.Helper()
	c := &consumed{database: d, broker: d.Open(t)}
	c.topic = at.Topic(t, c.broker, group)
	c.table = "watermill_" + c.topic
	c.start(t)
	c.send(t, ids("old", 5)...)
	at.FirstArrivals(t, c.messages, 5)
	c.awaitAcked(t, 5)
	return c
}

func (c *consumed) start(t *testing.T) {
	t.Helper()
	c.subscriber = c.broker.Subscriber(group)
	var err error
	c.messages, err = c.subscriber.Subscribe(t.Context(), c.topic)
	require.NoError(t, err)
}

// whileStopped runs change while the group has no member.
func (c *consumed) whileStopped(t *testing.T, change func()) {
	t.Helper()
	require.NoError(t, c.subscriber.Close())
	change()
	c.start(t)
}

// send publishes in one statement, so that no subscriber sees the table grow.
func (c *consumed) send(t *testing.T, ids ...string) {
	t.Helper()
	var msgs []*message.Message
	for _, id := range ids {
		msgs = append(msgs, at.Keyed(id, "k"))
	}
	require.NoError(t, c.broker.Publisher().Publish(c.topic, msgs...))
}

func (c *consumed) awaitAcked(t *testing.T, offset int) {
	t.Helper()
	c.awaitCount(t, 16, fmt.Sprintf("SELECT COUNT(*) FROM oncemill_group_slot WHERE topic = '%s' AND offset_acked = %d", c.topic, offset))
}

// expect requires exactly these messages next.
func (c *consumed) expect(t *testing.T, ids ...string) {
	t.Helper()
	for _, id := range ids {
		require.Equal(t, id, at.Receive(t, c.messages).UUID)
	}
}

// expectAmongRepeats requires these messages in order, and lets old ones come again.
func (c *consumed) expectAmongRepeats(t *testing.T, ids ...string) {
	t.Helper()
	for len(ids) > 0 {
		if id := at.Receive(t, c.messages).UUID; id[:3] != "old" {
			require.Equal(t, ids[0], id)
			ids = ids[1:]
		}
	}
}

func (c *consumed) restartCounter(t *testing.T, next int) {
	t.Helper()
	c.exec(t, fmt.Sprintf(c.pick("ALTER SEQUENCE %s_offset_seq RESTART WITH %d", "ALTER TABLE %s AUTO_INCREMENT = %d"), c.table, next))
}

func (c *consumed) truncate(t *testing.T) {
	t.Helper()
	c.exec(t, "TRUNCATE "+c.table+c.pick(" RESTART IDENTITY", ""))
}

// loseTail leaves the table as a backup from after old-3 has it.
func (c *consumed) loseTail(t *testing.T) {
	t.Helper()
	c.exec(t, `DELETE FROM `+c.table+` WHERE "offset" > 3`)
	c.restartCounter(t, 4)
}

func ids(prefix string, n int) []string {
	var ids []string
	for i := range n {
		ids = append(ids, fmt.Sprint(prefix, "-", i+1))
	}
	return ids
}

func TestATableWhoseOffsetsAreUsedAgainLosesNothing(t *testing.T) {
	onEach(t, func(t *testing.T, d database) {
		for name, reset := range map[string]func(*consumed, *testing.T){
			"truncated":      (*consumed).truncate,
			"restored alone": (*consumed).loseTail,
			"dropped":        func(c *consumed, t *testing.T) { c.exec(t, "DROP TABLE "+c.table) },
			"pruned and its counter reset": func(c *consumed, t *testing.T) {
				c.exec(t, "DELETE FROM "+c.table)
				c.restartCounter(t, 1)
			},
		} {
			t.Run(name+" under a running group", func(t *testing.T) {
				c := d.consume(t)
				reset(c, t)
				c.send(t, ids("new", 8)...)
				c.expectAmongRepeats(t, ids("new", 8)...)
			})
			t.Run(name+" under a stopped group", func(t *testing.T) {
				c := d.consume(t)
				c.whileStopped(t, func() {
					reset(c, t)
					c.send(t, ids("new", 8)...)
				})
				c.expectAmongRepeats(t, ids("new", 8)...)
			})
		}
	})
}

func TestATableThatHasNotGrownBackIsReadFromItsStart(t *testing.T) {
	onEach(t, func(t *testing.T, d database) {
		c := d.consume(t)
		c.truncate(t)
		c.send(t, "new")
		c.expect(t, "new")
	})
}

func TestBacklogFollowsASlotThatLagsAndATruncate(t *testing.T) {
	onEach(t, func(t *testing.T, d database) {
		c := d.consume(t)
		require.NoError(t, c.subscriber.Close())
		await := func(messages int64) {
			t.Helper()
			at.AwaitBacklog(t, c.broker, c.topic, adapters.Backlog{Group: group, Messages: messages, Exact: true})
		}
		await(0)
		c.exec(t, "UPDATE oncemill_group_slot SET offset_acked = 4 WHERE slot = 9")
		await(1)
		c.truncate(t)
		c.send(t, "new-1", "new-2")
		await(2)
	})
}

func TestALateCommitAfterATruncateIsNotSkipped(t *testing.T) {
	onEach(t, func(t *testing.T, d database) {
		c := d.consume(t)
		var commit func() error
		c.whileStopped(t, func() {
			c.truncate(t)
			commit = d.publishOpen(t, c.topic, at.Numbered(5, 1)...).Commit
			c.send(t, "sixth")
		})
		at.Silent(t, c.messages)
		require.NoError(t, commit())
		assert.ElementsMatch(t, append(at.Numbered(5, 1).IDs(), "sixth"), at.FirstArrivals(t, c.messages, 6))
	})
}

func TestATruncateIsSeenWhenTheGroupsOffsetIsAHole(t *testing.T) {
	onEach(t, func(t *testing.T, d database) {
		c := d.consume(t)
		c.whileStopped(t, func() {
			c.truncate(t)
			c.send(t, ids("new", 4)...)
			// MySQL's timestamps are whole seconds.
			c.exec(t, "UPDATE "+c.table+" SET created_at = created_at + INTERVAL '1' SECOND")
			require.NoError(t, d.publishOpen(t, c.topic, at.Keyed("draws 5", "k")).Rollback())
			c.send(t, "new-5")
		})
		c.expect(t, ids("new", 5)...)
	})
}

// A restore of the whole database, or a failover to a replica that was behind,
// takes the group's offsets back together with the table.
func TestARestoredDatabaseIsReadFromItsOwnOffsets(t *testing.T) {
	onEach(t, func(t *testing.T, d database) {
		proxy, url := d.Proxy(t)
		direct := d.Open(t)
		d.URL = url
		c := d.consume(t)
		c.exec(t, "CREATE TABLE backup AS SELECT * FROM oncemill_group_slot")
		c.send(t, "lost-6", "lost-7")
		c.expect(t, "lost-6", "lost-7")
		c.awaitAcked(t, 7)

		proxy.Cut()
		c.exec(t, `DELETE FROM `+c.table+` WHERE "offset" > 5`)
		c.restartCounter(t, 6)
		c.exec(t, "DELETE FROM oncemill_group_slot")
		c.exec(t, "INSERT INTO oncemill_group_slot SELECT * FROM backup")
		publish(t, direct, c.topic, ids("new", 4)...)
		proxy.Restore()
		c.expect(t, ids("new", 4)...)
	})
}

func TestRowsFromAServerWithHigherTransactionIDsKeepTheirPlace(t *testing.T) {
	onEach(t, func(t *testing.T, d database) {
		broker := d.Open(t)
		topic := at.Topic(t, broker, group)
		publish(t, broker, topic, "dumped")
		d.exec(t, "UPDATE watermill_"+topic+" SET transaction_id = '900000000000'")
		publish(t, broker, topic, "new")
		assert.Equal(t, []string{"dumped", "new"}, at.FirstArrivals(t, at.Subscribe(t, broker, topic, group), 2))
	}, testenv.Postgres)
}

// Logical replication copies the rows and not the sequence. The primary key starts
// with the transaction id, so the table then takes the same offsets twice.
func TestASequenceThatWasLeftBehindLosesNothing(t *testing.T) {
	onEach(t, func(t *testing.T, d database) {
		t.Run("under a running group", func(t *testing.T) {
			c := d.consume(t)
			c.restartCounter(t, 1)
			c.send(t, "new-1", "new-2")
			c.expect(t, "new-1", "new-2")
			c.send(t, "new-3")
			c.expect(t, "new-3")
		})
		t.Run("behind a backlog", func(t *testing.T) {
			c := d.consume(t)
			c.whileStopped(t, func() {
				c.send(t, "backlog")
				c.restartCounter(t, 3)
				c.send(t, "new-1", "new-2")
			})
			c.expect(t, "backlog", "new-1", "new-2")
		})
		t.Run("until it has caught up", func(t *testing.T) {
			c := d.consume(t)
			c.whileStopped(t, func() {
				c.restartCounter(t, 1)
				c.send(t, ids("new", 8)...)
			})
			c.expectAmongRepeats(t, ids("new", 8)...)
			c.awaitAcked(t, 8)
		})
		t.Run("until a person has set it", func(t *testing.T) {
			c := d.consume(t)
			c.send(t, ids("old", 40)...)
			at.FirstArrivals(t, c.messages, 40)
			c.whileStopped(t, func() {
				c.restartCounter(t, 1)
				c.send(t, "new-1")
				c.restartCounter(t, 46)
			})
			c.expectAmongRepeats(t, "new-1")
		})
	}, testenv.Postgres)
}

func TestRowsThatShareAnOffsetAreEachDeliveredUntilAcked(t *testing.T) {
	onEach(t, func(t *testing.T, d database) {
		broker := d.Open(t, option("max_connections", "2"), func(cfg *adapters.Config) { cfg.MaxInFlight = 16 })
		topic := at.Topic(t, broker, group)
		sent := at.Numbered(17, 17)
		require.NoError(t, broker.Publisher().Publish(topic, sent[:16]...))
		d.exec(t, "ALTER SEQUENCE watermill_"+topic+"_offset_seq RESTART WITH 16")
		require.NoError(t, broker.Publisher().Publish(topic, sent[16]))

		messages := at.Subscribe(t, broker, topic, group)
		var twin *message.Message
		for range sent {
			if msg := at.Next(t, messages); msg.UUID == sent[16].UUID {
				twin = msg
			} else {
				msg.Ack()
			}
		}
		at.Silent(t, messages)
		d.awaitCommitted(t, 15)
		twin.Ack()
		d.awaitCommitted(t, 16)
	}, testenv.Postgres)
}

func TestPruningEveryRowCausesNoReplayAndNoLoss(t *testing.T) {
	onEach(t, func(t *testing.T, d database) {
		c := d.consume(t)
		c.exec(t, "DELETE FROM "+c.table)
		c.send(t, "6")
		c.expect(t, "6")
		c.whileStopped(t, func() {
			c.send(t, "7")
			c.exec(t, `DELETE FROM `+c.table+` WHERE "offset" = 6`)
		})
		c.expect(t, "7")
	})
}

func TestAnOperatorMayMoveARunningGroupBack(t *testing.T) {
	onEach(t, func(t *testing.T, d database) {
		c := d.consume(t)
		c.exec(t, "UPDATE oncemill_group_slot SET offset_acked = 3")
		c.expect(t, "old-4", "old-5")
		c.awaitAcked(t, 5)
	})
}

func TestARunningGroupOutlivesTheLossOfItsTables(t *testing.T) {
	onEach(t, func(t *testing.T, d database) {
		c := d.consume(t)
		c.exec(t, "DROP TABLE oncemill_group_slot, oncemill_group_member")
		c.expect(t, ids("old", 5)...)
	})
}

func TestAGroupOfTheFirstReleaseKeepsItsPlace(t *testing.T) {
	onEach(t, func(t *testing.T, d database) {
		c := d.consume(t)
		c.whileStopped(t, func() {
			c.exec(t, "ALTER TABLE oncemill_group_slot DROP COLUMN last_read")
			c.send(t, "6", "7")
		})
		c.expect(t, "6", "7")

		// A member of that release moves the offsets and leaves the new column alone.
		c.whileStopped(t, func() {
			c.send(t, "8", "9")
			c.exec(t, "UPDATE oncemill_group_slot SET offset_acked = 8")
		})
		c.expect(t, "9")
	})
}

func TestTheIncrementMayChangeUnderARunningGroup(t *testing.T) {
	onEach(t, func(t *testing.T, d database) {
		c := d.consume(t)
		publish(t, d.Open(t, option("auto_increment_increment", "10")), c.topic, "11", "21")
		late := d.publishOpen(t, c.topic, at.Keyed("late", "k"))
		c.send(t, "last")
		require.NoError(t, late.Commit())
		c.expect(t, "11", "21", "late", "last")
	}, testenv.MySQL, testenv.MariaDB)
}
