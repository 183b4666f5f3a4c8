package middleware_test

import (
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	stocksql "github.com/ThreeDotsLabs/watermill-sql/v3/pkg/sql"
	"github.com/ThreeDotsLabs/watermill/components/forwarder"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/middleware"
	"github.com/oncemill/oncemill/outbox"
)

// It runs on MySQL, since on PostgreSQL any other test's open transaction would stall the Forwarder.
func TestATeamCanKeepItsForwarder(t *testing.T) {
	t.Parallel()
	// MySQL refuses watermill-sql's JSON once the driver has interpolated it as bytes.
	db := testdb.Open(t, testdb.WithOption(t, testdb.New(t, testdb.MySQL).URL, "interpolateParams", "false"))
	r := newRig(t, db, middleware.Config{})
	f := r.serve(r.effect)

	const table = "forwarded"
	schema, log := stocksql.DefaultMySQLSchema{}, watermill.NopLogger{}
	sub := must(stocksql.NewSubscriber(db.DB, stocksql.SubscriberConfig{
		SchemaAdapter: schema, OffsetsAdapter: stocksql.DefaultMySQLOffsetsAdapter{},
		PollInterval: 10 * time.Millisecond, ResendInterval: 10 * time.Millisecond,
	}, log))
	require.NoError(t, sub.SubscribeInitialize(table))
	for _, bizID := range []string{"A", "rolled back", "A", ""} {
		tx := must(db.Begin())
		inTx := must(stocksql.NewPublisher(tx, stocksql.PublisherConfig{SchemaAdapter: schema}, log))
		pub := must(outbox.Stamp(forwarder.NewPublisher(inTx, forwarder.PublisherConfig{ForwarderTopic: table})))
		msg := order(bizID)
		msg.UUID = "uuid"
		require.NoError(t, pub.Publish(topic, msg))
		if bizID != "rolled back" {
			require.NoError(t, tx.Commit())
		}
		_ = tx.Rollback()
	}

	var sent atomic.Int32
	r.background(must(forwarder.NewForwarder(sub, publisherFunc(func(_ string, msg *message.Message) error {
		if <-f.send(msg); sent.Add(1)%2 == 1 {
			return errors.New("the confirm was lost")
		}
		return nil
	}), log, forwarder.Config{ForwarderTopic: table})).Run)
	testdb.Await(t, "each message has been sent twice", func() bool { return sent.Load() >= 6 })
	require.Equal(t, testdb.Once("A", "uuid"), r.Ledger())
	require.Equal(t, topic, r.seen(oncemill.EventApplied)[0].Message.Metadata[oncemill.MetadataBizType])
}
