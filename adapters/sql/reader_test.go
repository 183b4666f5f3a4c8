package sql_test

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"testing"
	"time"

	wmsql "github.com/ThreeDotsLabs/watermill-sql/v3/pkg/sql"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	at "github.com/oncemill/oncemill/internal/testkit/adaptertest"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
)

func TestALateCommitIsNotSkipped(t *testing.T) {
	onEach(t, func(t *testing.T, d database) {
		broker := d.Open(t)
		topic := at.Topic(t, broker, group)
		messages := at.Subscribe(t, broker, topic, group)
		publish(t, broker, topic, "first")
		late := d.publishOpen(t, topic, at.Keyed("late", "k"))
		publish(t, broker, topic, "early")

		assert.Equal(t, "first", at.Receive(t, messages).UUID)
		at.Silent(t, messages)
		publish(t, broker, topic, "while the reader waits")
		require.NoError(t, late.Commit())
		assert.Equal(t, []string{"late", "early", "while the reader waits"}, at.FirstArrivals(t, messages, 3))
	})
}

// The writer has drawn its offset but stored no row yet, so no row lock shows it.
func TestAnOffsetDrawnButNotYetStoredIsNotSkipped(t *testing.T) {
	onEach(t, func(t *testing.T, d database) {
		broker := d.Open(t)
		topic := at.Topic(t, broker, group)
		tx := d.publishOpen(t, topic, at.Keyed("first", "k"))
		require.NoError(t, tx.Commit())
		tx, err := d.db.Begin()
		require.NoError(t, err)
		defer tx.Rollback()
		run := func(query string) {
			_, err := tx.Exec(query)
			require.NoError(t, err)
		}
		insert := "INSERT INTO watermill_" + topic + " (`offset`, uuid) VALUES (2, 'late')"
		if d.service == testenv.Postgres {
			insert = "INSERT INTO watermill_" + topic + ` ("offset", uuid, transaction_id) VALUES (2, 'late', pg_current_xact_id())`
			run("LOCK watermill_" + topic + " IN ROW EXCLUSIVE MODE")
			run("SELECT nextval('watermill_" + topic + "_offset_seq')")
		} else {
			require.NoError(t, d.publishOpen(t, topic, at.Keyed("draws 2", "k")).Rollback())
			run("UPDATE watermill_" + topic + " SET uuid = '' WHERE FALSE")
		}
		publish(t, broker, topic, "early")

		messages := at.Subscribe(t, broker, topic, group)
		assert.Equal(t, "first", at.Receive(t, messages).UUID)
		for range 5 { // long enough for MySQL's subscriber to try both of its locks
			at.Silent(t, messages)
		}
		run(insert)
		require.NoError(t, tx.Commit())
		assert.Equal(t, []string{"late", "early"}, at.FirstArrivals(t, messages, 2))
	})
}

func TestConcurrentWritersWithRollbacksLoseNothing(t *testing.T) {
	const writers, each = 4, 40
	onEach(t, func(t *testing.T, d database) {
		broker := d.Open(t)
		topic := at.Topic(t, broker, group)
		messages := at.Subscribe(t, broker, topic, group)
		var running sync.WaitGroup
		defer running.Wait()
		for w := range writers {
			running.Go(func() {
				for i := range each {
					assert.NoError(t, broker.Publisher().Publish(topic, at.Keyed(fmt.Sprint(w, "-", i), strconv.Itoa(w))))
				}
			})
		}
		for range 10 {
			require.NoError(t, d.publishOpen(t, topic, at.Keyed("never", "never")).Rollback())
		}
		next := map[string]int{}
		for range writers * each {
			msg := at.Receive(t, messages)
			key := msg.Metadata.Get("key")
			require.Equal(t, fmt.Sprint(key, "-", next[key]), msg.UUID)
			next[key]++
		}
	})
}

func TestAnUnrelatedTransactionStallsNothing(t *testing.T) {
	onEach(t, func(t *testing.T, d database) {
		broker := d.Open(t)
		topic := at.Topic(t, broker, group)
		d.publishOpen(t, at.Topic(t, broker), at.Keyed("elsewhere", "k"))
		require.NoError(t, d.publishOpen(t, topic, at.Keyed("leaves a hole", "k")).Rollback())
		publish(t, broker, topic, "a")
		assert.Equal(t, "a", at.Receive(t, at.Subscribe(t, broker, topic, group)).UUID)
	})
}

func TestATransactionThatOnlyReadsTheTopicStallsNothing(t *testing.T) {
	onEach(t, func(t *testing.T, d database) {
		broker := d.Open(t)
		topic := at.Topic(t, broker, group)
		messages := at.Subscribe(t, broker, topic, group)
		report, err := d.db.Begin()
		require.NoError(t, err)
		defer report.Rollback()
		require.NoError(t, report.QueryRow("SELECT COUNT(*) FROM watermill_"+topic).Scan(new(int)))

		require.NoError(t, d.publishOpen(t, topic, at.Keyed("leaves a hole", "k")).Rollback())
		publish(t, broker, topic, "a")
		assert.Equal(t, "a", at.Receive(t, messages).UUID)
	})
}

func TestNoTransactionSpansADelivery(t *testing.T) {
	onEach(t, func(t *testing.T, d database) {
		broker := d.Open(t, option("max_connections", "1"))
		topic := at.Topic(t, broker, group)
		publish(t, broker, topic, "held")
		held := at.Next(t, at.Subscribe(t, broker, topic, group))
		defer held.Ack()
		_, inTx := wmsql.TxFromContext(held.Context())
		assert.False(t, inTx)

		// The pool's one connection is free, and no lock is in the way.
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		msg := message.NewMessage("meanwhile", nil)
		msg.SetContext(ctx)
		assert.NoError(t, broker.Publisher().Publish(topic, msg))
	})
}

func TestDeletedRowsCauseNoReplay(t *testing.T) {
	onEach(t, func(t *testing.T, d database) {
		broker := d.Open(t)
		topic := at.Topic(t, broker, group)
		publish(t, broker, topic, "1", "2", "3")
		at.FirstArrivals(t, at.Subscribe(t, broker, topic, group), 3)
		require.NoError(t, broker.Close())
		d.awaitCommitted(t, 3)
		d.exec(t, `DELETE FROM watermill_`+topic+` WHERE "offset" IN (1, 3)`)

		broker = d.Open(t)
		messages := at.Subscribe(t, broker, topic, group)
		d.awaitHolders(t, 1)
		at.Silent(t, messages)
		publish(t, broker, topic, "4")
		assert.Equal(t, "4", at.Receive(t, messages).UUID)
		assert.Equal(t, []string{"2", "4"}, at.FirstArrivals(t, at.Subscribe(t, broker, topic, "new"), 2))
	})
}

// The statement is the one in docs/brokers/sql.md.
func TestPruningKeepsWhatAnyGroupStillNeeds(t *testing.T) {
	onEach(t, func(t *testing.T, d database) {
		broker := d.Open(t)
		require.NoError(t, broker.Declare(t.Context(), "orders", "fast", "slow"))
		publish(t, broker, "orders", "1", "2", "3")
		at.FirstArrivals(t, at.Subscribe(t, broker, "orders", "fast"), 3)
		slow := at.Subscribe(t, broker, "orders", "slow")
		at.Receive(t, slow)
		defer at.Next(t, slow).Ack()
		d.awaitCommitted(t, 1)

		const prune = `DELETE FROM watermill_orders
			WHERE watermill_orders.offset <= (SELECT MIN(offset_acked) FROM oncemill_group_slot WHERE topic = 'orders')
			  AND created_at < CURRENT_TIMESTAMP - INTERVAL '7' DAY`
		d.exec(t, prune)
		d.awaitCount(t, 3, "SELECT COUNT(*) FROM watermill_orders")
		d.exec(t, "UPDATE watermill_orders SET created_at = created_at - INTERVAL '8' DAY")
		d.exec(t, prune)
		d.awaitCount(t, 2, "SELECT COUNT(*) FROM watermill_orders")
	})
}
