package outbox_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/tables"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/outbox"
)

func (r rig) routedRelay(old, next message.Publisher, topics map[string]string, cfg outbox.RelayConfig) (stop func()) {
	r.t.Helper()
	cfg.PollInterval = 20 * time.Millisecond
	relay, err := outbox.NewRoutedRelay(r.box, outbox.Routes{Brokers: map[string]message.Publisher{"default": old, "next": next}, Topics: topics}, cfg)
	require.NoError(r.t, err)
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(r.t, relay.Run(ctx)) })
	stop = func() { cancel(); running.Wait() }
	r.t.Cleanup(stop)
	return stop
}

func TestTheStoredRouteOverrulesEveryConfiguration(t *testing.T) {
	eachRig(t, func(t *testing.T, r rig) {
		old, next := &sink{}, &sink{}
		r.add("orders", keyed("order-1", "k"))
		r.add("mail", keyed("mail-1", "k"))
		stop := r.routedRelay(old, next, map[string]string{"orders": "next"}, outbox.RelayConfig{})
		r.awaitEmpty()
		stop()

		// A relay with the old configuration leaves orders alone, and what follows on its key.
		r.add("orders", keyed("order-2", "k"))
		r.add("mail", keyed("mail-3", "k"), keyed("mail-2", "other"))
		r.relay(old, outbox.RelayConfig{})
		r.awaitRows("lease_token = 0 AND state = 1", 2)
		old.await(t, 2)

		r.routedRelay(old, next, map[string]string{"orders": "default", "mail": "next"}, outbox.RelayConfig{})
		r.awaitEmpty()
		assert.Equal(t, []string{"mail-1", "mail-2", "mail-3"}, old.ids())
		assert.Equal(t, []string{"order-1", "order-2"}, next.ids())
		assert.Equal(t, 2, r.Count("outbox_sent WHERE broker = ?", []byte("next")))
	})
}

func TestAPausedTopicWaitsAndThenFollowsItsRoute(t *testing.T) {
	eachRig(t, func(t *testing.T, r rig) {
		ctx, routes := t.Context(), engine.Of(r.st).Tables().Routes
		entered, release := make(chan struct{}), make(chan struct{})
		old, next := &sink{fault: func(_ string, msg *message.Message) error {
			if msg.UUID == "1" {
				close(entered)
				<-release
			}
			return nil
		}}, &sink{}
		r.routedRelay(old, next, nil, outbox.RelayConfig{Lease: time.Hour})
		r.add("orders", keyed("1", "a"))
		<-entered
		pause, err := routes.Pause(ctx, "orders", "default", "next", time.Hour)
		require.NoError(t, err)
		_, err = routes.Pause(ctx, "orders", "default", "next", time.Hour)
		require.ErrorIs(t, err, tables.ErrRouteBusy)
		leased, err := pause.Leased(ctx)
		require.NoError(t, err)
		assert.EqualValues(t, 1, leased)
		close(release)

		r.add("orders", keyed("2", "b"))
		r.add("mail", keyed("mail", "c"))
		old.await(t, 2)
		r.awaitRows("state = 1", 1)
		require.NoError(t, pause.Switch(ctx, 0))
		r.awaitEmpty()
		assert.Equal(t, []string{"1", "mail"}, old.ids())

		// A pause whose holder has died runs out, and changes nothing.
		pause, err = routes.Pause(ctx, "orders", "next", "default", 100*time.Millisecond)
		require.NoError(t, err)
		r.add("orders", keyed("3", "b"))
		r.awaitEmpty()
		require.ErrorIs(t, pause.Renew(ctx, time.Hour), tables.ErrPauseLapsed)
		require.ErrorIs(t, pause.Switch(ctx, 0), tables.ErrPauseLapsed)
		assert.Equal(t, []string{"2", "3"}, next.ids())
	})
}

func TestABrokerThatHangsDelaysOnlyItsOwnTopics(t *testing.T) {
	eachRig(t, func(t *testing.T, r rig) {
		release := make(chan struct{})
		old, next := &sink{}, &sink{fault: func(string, *message.Message) error { <-release; return nil }}
		for i := range 10 {
			r.add("orders", keyed(fmt.Sprint("order-", i), fmt.Sprint("o", i)))
			r.add("mail", keyed(fmt.Sprint("mail-", i), fmt.Sprint("m", i)))
			r.add("orders", keyed(fmt.Sprint("after-mail-", i), fmt.Sprint("m", i)))
		}
		r.routedRelay(old, next, map[string]string{"orders": "next"}, outbox.RelayConfig{BatchSize: 3, Lease: time.Hour})
		r.awaitRows("1 = 1", 20)
		assert.Len(t, old.ids(), 10)
		close(release)
		next.await(t, 20)
	}, testdb.Postgres, testdb.MySQL)
}

func TestRoutesAreChecked(t *testing.T) {
	r := newRig(t, testdb.New(t, testdb.SQLite))
	two := map[string]message.Publisher{"a": &sink{}, "b": &sink{}}
	for want, routes := range map[string]outbox.Routes{
		"no broker":                {},
		`"Kafka" does not`:         {Brokers: map[string]message.Publisher{"Kafka": &sink{}}},
		`route "*" to one of a, b`: {Brokers: two, Topics: map[string]string{"orders": "a"}},
		`"orders" is routed to "c", but the brokers are a, b`: {Brokers: two, Topics: map[string]string{"orders": "c"}},
	} {
		_, err := outbox.NewRoutedRelay(r.box, routes, outbox.RelayConfig{})
		assert.ErrorContains(t, err, want)
	}
}
