package sql_test

import (
	"testing"
	"time"

	wmsql "github.com/ThreeDotsLabs/watermill-sql/v3/pkg/sql"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/adapters"
	at "github.com/oncemill/oncemill/internal/testkit/adaptertest"
)

func TestTheStockSubscriberReadsOurMessages(t *testing.T) {
	onEach(t, func(t *testing.T, d database) {
		sent := at.Keyed("id-1", "k")
		sent.Payload = []byte{0, 0xff, '{'}
		sent.Metadata.Set("note", "tea 🍵")
		require.NoError(t, d.Open(t).Publisher().Publish("Orders.placed", sent))

		stock, err := wmsql.NewSubscriber(d.db, wmsql.SubscriberConfig{
			ConsumerGroup: "stock",
			SchemaAdapter: d.schema, OffsetsAdapter: d.offsets, InitializeSchema: true, PollInterval: 50 * time.Millisecond,
		}, nil)
		require.NoError(t, err)
		defer func() { assert.NoError(t, stock.Close()) }()
		messages, err := stock.Subscribe(t.Context(), "Orders.placed")
		require.NoError(t, err)
		got := at.Receive(t, messages)
		assert.True(t, sent.Equals(got), "%+v", got)

		broker := d.Open(t)
		at.AwaitBacklog(t, broker, "Orders.placed", adapters.Backlog{Group: "stock", Exact: true})
		require.NoError(t, broker.Publisher().Publish("Orders.placed", sent))
		at.AwaitBacklog(t, broker, "Orders.placed", adapters.Backlog{Group: "stock", Messages: 1, Exact: true})
	})
}

func TestATableThatTheStockPublisherMade(t *testing.T) {
	onEach(t, func(t *testing.T, d database) {
		stock, err := wmsql.NewPublisher(d.db, wmsql.PublisherConfig{SchemaAdapter: d.schema, AutoInitializeSchema: true}, nil)
		require.NoError(t, err)
		sent := at.Keyed("id-1", "k")
		sent.Payload = []byte(`{"qty": 2}`)
		require.NoError(t, stock.Publish("orders", sent))

		broker := d.Open(t)
		messages := at.Subscribe(t, broker, "orders", group)
		got := at.Receive(t, messages)
		assert.True(t, sent.Equals(got), "%+v", got)

		// Its payload column is JSON.
		require.NoError(t, broker.Publisher().Publish("orders", sent))
		assert.True(t, sent.Equals(at.Receive(t, messages)))
		for _, payload := range []string{"not json", "\xff\x00"} {
			err := broker.Publisher().Publish("orders", message.NewMessage("bad", []byte(payload)))
			assert.True(t, oncemill.IsPermanent(err), "%q: %v", payload, err)
		}
	})
}
