package subscription

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const grace = time.Minute

func unchanged(ctx context.Context) context.Context { return ctx }

func TestDeliverLetsARunningHandlerFinish(t *testing.T) {
	for name, c := range map[string]struct {
		answerAfter time.Duration
		answer      func(*message.Message) bool
		cancelled   bool
		acked       bool
	}{
		"an ack in time":                {grace - 1, (*message.Message).Ack, false, true},
		"a nack in time":                {grace - 1, (*message.Message).Nack, false, false},
		"an ack after the cancellation": {grace + AnswerTime - 1, (*message.Message).Ack, true, true},
		"an ack too late":               {grace + AnswerTime + 1, (*message.Message).Ack, true, false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithCancel(t.Context())
				out, acked := make(chan *message.Message), make(chan bool, 1)
				s := New(ctx, cancel, Names{}, out, grace)
				go func() { acked <- s.Deliver(message.NewMessage("m", nil), unchanged) }()
				msg := <-out
				assert.Nil(t, msg.Payload, "a tombstone stays one")

				cancel()
				require.Error(t, ArrivalFrom(msg.Context()).Closing.Err())
				time.Sleep(c.answerAfter)
				assert.Equal(t, c.cancelled, msg.Context().Err() != nil)
				c.answer(msg)
				assert.Equal(t, c.acked, <-acked)
				assert.Error(t, msg.Context().Err())
			})
		})
	}
}

func TestDeliverHandsOutNothingOnceClosing(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	out := make(chan *message.Message, 1)
	assert.False(t, New(ctx, cancel, Names{}, out, grace).Deliver(message.NewMessage("m", nil), unchanged))
	assert.Empty(t, out)
}

func TestHoldIsRefusedAtOnceWhileWaitWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		s := New(ctx, cancel, Names{}, nil, grace)
		release, ok := s.Hold()
		require.True(t, ok)
		waited := make(chan struct{}, 1)
		go func() {
			s.Wait()
			waited <- struct{}{}
		}()
		cancel()
		synctest.Wait()
		_, ok = s.Hold()
		assert.False(t, ok)
		assert.Empty(t, waited)
		release()
		<-waited
	})
}

func TestAGreetingHoldsUpNoClose(t *testing.T) {
	for _, read := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			var g Greeting
			ctx, cancel := context.WithCancel(g.Ask(t.Context()))
			out := make(chan *message.Message)
			s := New(ctx, cancel, Names{}, out, grace)
			s.Greet()
			require.Same(t, s, g.Answered())
			if read {
				assert.True(t, g.Is(<-out))
			}
			start := time.Now()
			cancel()
			s.Wait()
			assert.Zero(t, time.Since(start))
		})
	}
}
