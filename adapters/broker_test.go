package adapters

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/broker/driver"
	"github.com/oncemill/oncemill/internal/broker/window"
)

// silentConn is a broker that never answers a publish.
type silentConn struct{ driver.Conn }

func (silentConn) Publish(ctx context.Context, _ string, _ []*message.Message) error {
	<-ctx.Done()
	return ctx.Err()
}

func (silentConn) Close() error { return nil }

func TestWhatEndsAPublishThatGetsNoAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		broker := newBroker(Config{PublishTimeout: time.Minute, CloseTimeout: 10 * time.Second}, silentConn{})
		endsAfter := func(want time.Duration, cause error, msgs ...*message.Message) {
			t.Helper()
			start := time.Now()
			err := broker.Publisher().Publish("orders", msgs...)
			require.ErrorIs(t, err, oncemill.ErrUnavailable)
			require.ErrorIs(t, err, cause)
			assert.Equal(t, want, time.Since(start))
		}
		patient := message.NewMessage("patient", nil)

		endsAfter(time.Minute, context.DeadlineExceeded, patient)

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		endsAfter(time.Second, context.DeadlineExceeded, patient, message.NewMessageWithContext(ctx, "hurried", nil))

		time.AfterFunc(time.Second, func() { assert.NoError(t, broker.Close()) })
		endsAfter(11*time.Second, context.Canceled, patient)
	})
}

// slowToStop is a broker whose subscriptions take a second to send their last acks.
type slowToStop struct {
	silentConn

	stopped *atomic.Bool
}

func (c slowToStop) Subscribe(context.Context, string, string, *window.Window) (func() error, error) {
	return func() error {
		time.Sleep(time.Second)
		c.stopped.Store(true)
		return nil
	}, nil
}

func TestAChannelClosesOnlyOnceItsSubscriptionHasStopped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var stopped atomic.Bool
		broker := newBroker(Config{MaxInFlight: 1, CloseTimeout: time.Minute}, slowToStop{stopped: &stopped})
		ctx, cancel := context.WithCancel(t.Context())
		messages, err := broker.Subscriber("stock").Subscribe(ctx, "orders")
		require.NoError(t, err)
		cancel()
		<-messages
		assert.True(t, stopped.Load())
		require.NoError(t, broker.Close())
	})
}
