package rabbitmq_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/internal/testkit/adaptertest"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
	"github.com/oncemill/oncemill/outbox"
	"github.com/oncemill/oncemill/store"
)

func TestARowWaitsForItsFirstGroup(t *testing.T) {
	db, broker := testdb.New(t, testdb.SQLite), shared(t).Open(t)
	topic := adaptertest.Topic(t, broker)
	st, failsWith := failures(t, db)
	box := adaptertest.Enqueue(t, db, st, topic, adaptertest.Keyed("early", "k"))
	adaptertest.RunRelay(t, box, broker.Publisher(), outbox.RelayConfig{MaxAttempts: 1})
	for range 3 {
		failsWith("no queue is bound")
	}
	assert.Equal(t, 1, db.Count("outbox_message"))
	assert.Empty(t, adaptertest.Parked(t, box))

	assert.Equal(t, "early", adaptertest.Receive(t, adaptertest.Subscribe(t, broker, topic, "g")).UUID)
}

// failures returns a store, and a wait for its relay to fail with the given words.
func failures(t *testing.T, db *testdb.DB) (*store.Store, func(words string)) {
	errs := make(chan error, 1000)
	st := db.Store(store.Config{Observer: func(_ context.Context, e oncemill.Event) {
		if e.Kind == oncemill.EventPublishFailed && len(errs) < cap(errs)/2 {
			errs <- e.Err
		}
	}})
	return st, func(words string) {
		for {
			err := adaptertest.Await(t, errs, "a publish to fail with "+words)
			if strings.Contains(err.Error(), words) {
				require.ErrorIs(t, err, oncemill.ErrUnavailable)
				return
			}
		}
	}
}

func testMemoryAlarm(t *testing.T, target adaptertest.Target, server *testenv.Server) {
	db, broker, closing := testdb.New(t, testdb.SQLite), target.Open(t), target.Open(t)
	topic := adaptertest.Topic(t, broker, "g")
	backlog := adaptertest.Numbered(200, 200)
	require.NoError(t, broker.Publisher().Publish(topic, backlog...))

	server.Ctl("set_vm_memory_high_watermark", "absolute", "1MB")
	// The alarm comes with the broker's next look at its memory.
	probe := adaptertest.Topic(t, closing, "g")
	testdb.Await(t, "the alarm is on", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		err := closing.Publisher().Publish(probe, message.NewMessageWithContext(ctx, "probe", nil))
		return err != nil && strings.Contains(err.Error(), "low on memory")
	})
	require.NoError(t, closing.Close())

	st, failsWith := failures(t, db)
	box := adaptertest.Enqueue(t, db, st, topic, adaptertest.Keyed("during", "k"))
	cfg := outbox.RelayConfig{Lease: 2 * time.Second, MaxAttempts: 1, ShutdownTimeout: time.Second}
	stop := adaptertest.RunRelay(t, box, broker.Publisher(), cfg)
	failsWith("low on memory")
	// Consuming more than a window shows that acks still get through.
	messages := adaptertest.Subscribe(t, broker, topic, "g")
	assert.Equal(t, backlog.IDs(), adaptertest.FirstArrivals(t, messages, len(backlog)))
	stop()
	assert.Equal(t, 1, db.Count("outbox_message"))
	assert.Empty(t, adaptertest.Parked(t, box))

	// This relay is stopped in the middle of a publish that the broker is sitting on.
	// Nothing but its own deadline ends that publish before the test gives up.
	patient := target.Open(t, func(cfg *adapters.Config) { cfg.PublishTimeout = 10 * adaptertest.Patience })
	fresh := &announcing{Publisher: patient.Publisher(), called: make(chan struct{}, 100)}
	cfg.Lease, cfg.ShutdownTimeout = 10*adaptertest.Patience, 8*time.Second
	stop = adaptertest.RunRelay(t, box, fresh, cfg)
	adaptertest.Await(t, fresh.called, "the relay to publish")
	stop()
	assert.Equal(t, 1, db.Count("outbox_message"))

	server.Ctl("set_vm_memory_high_watermark", "0.6")
	stop = adaptertest.RunRelay(t, box, broker.Publisher(), outbox.RelayConfig{})
	assert.Equal(t, "during", adaptertest.Receive(t, messages).UUID)
	testdb.Await(t, "the row is done", func() bool { return db.Count("outbox_message") == 0 })
	stop()
}

type announcing struct {
	message.Publisher

	called chan struct{}
}

func (p *announcing) Publish(topic string, msgs ...*message.Message) error {
	select {
	case p.called <- struct{}{}:
	default:
	}
	return p.Publisher.Publish(topic, msgs...)
}
