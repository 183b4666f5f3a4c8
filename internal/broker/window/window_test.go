package window

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/wire/subscription"
)

// rig runs in a synctest bubble: time is exact, and a leaked goroutine fails the test.
type rig struct {
	*Window

	t        *testing.T
	outcomes chan outcomeOf
}

type outcomeOf struct {
	id      string
	outcome Outcome
}

func inBubble(t *testing.T, size int, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) {
		w := New(t.Context(), Config{Size: size, NackDelay: time.Second, MaxNackDelay: 5 * time.Second, DrainTimeout: time.Minute})
		defer w.Close()
		test(t, &rig{Window: w, t: t, outcomes: make(chan outcomeOf, 100)})
	})
}

func (r *rig) item(id, key string) Item {
	return Item{
		Message:  message.NewMessage(id, nil),
		Delivery: oncemill.Delivery{Key: key},
		Done:     func(o Outcome) { r.outcomes <- outcomeOf{id, o} },
	}
}

func (r *rig) add(src *Source, id, key string) { require.NoError(r.t, src.Add(r.item(id, key))) }

func (r *rig) next(id string) *message.Message {
	r.t.Helper()
	msg := <-r.Messages()
	require.Equal(r.t, id, msg.UUID)
	return msg
}

func (r *rig) nothingOffered() {
	r.t.Helper()
	synctest.Wait()
	select {
	case msg := <-r.Messages():
		require.Nil(r.t, msg)
	default:
	}
}

func TestDeliversInArrivalOrderUpToTheSize(t *testing.T) {
	inBubble(t, 3, func(t *testing.T, r *rig) {
		src := r.Source(t.Context())
		go func() {
			for _, id := range []string{"1", "2", "3", "4"} {
				assert.NoError(t, src.Add(r.item(id, "")))
			}
		}()
		r.next("1")
		second := r.next("2")
		r.next("3")
		r.nothingOffered()
		second.Ack()
		r.next("4")
	})
}

func TestMetadataKeyBeatsTheBrokersKey(t *testing.T) {
	inBubble(t, 3, func(t *testing.T, r *rig) {
		src := r.Source(t.Context())
		r.add(src, "1", "a")
		item := r.item("2", "b")
		item.Message.Metadata.Set(oncemill.MetadataKey, "a")
		require.NoError(t, src.Add(item))
		r.add(src, "3", "b")
		r.next("1")
		r.next("3")
		r.nothingOffered()
	})
}

func TestNackBacksOffAndHoldsItsKey(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, r *rig) {
		src := r.Source(t.Context())
		r.add(src, "1", "k")
		r.add(src, "2", "k")
		msg := r.next("1")
		for i, seconds := range []int{1, 2, 4, 5, 5} {
			start := time.Now()
			msg.Nack()
			msg = r.next("1")
			assert.Equal(t, time.Duration(seconds)*time.Second, time.Since(start))
			d, _ := oncemill.DeliveryFrom(msg.Context())
			assert.Equal(t, i+2, d.Count)
		}
		msg.Ack()
		r.next("2")
		assert.Equal(t, outcomeOf{"1", Acked}, <-r.outcomes)
	})
}

func TestHandBackReportsOnlyARealNack(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, r *rig) {
		src := r.Source(t.Context())
		for _, id := range []string{"1", "2"} {
			item := r.item(id, "k")
			item.HandBack = true
			require.NoError(t, src.Add(item))
		}
		r.next("1").Nack()
		assert.Equal(t, outcomeOf{"1", Nacked}, <-r.outcomes)

		msg := r.next("2")
		context.AfterFunc(subscription.ArrivalFrom(msg.Context()).Closing, func() { msg.Nack() })
		src.Close()
		assert.Equal(t, outcomeOf{"2", Released}, <-r.outcomes)
	})
}

func TestClosingASourceReleasesOnlyItsOwn(t *testing.T) {
	inBubble(t, 4, func(t *testing.T, r *rig) {
		kept, lost := r.Source(t.Context()), r.Source(t.Context())
		r.add(kept, "1", "k")
		r.add(lost, "2", "k")
		r.add(kept, "3", "k")
		held := r.next("1")

		lost.Close()
		assert.Equal(t, outcomeOf{"2", Released}, <-r.outcomes)
		require.Error(t, lost.Add(r.item("late", "")))
		require.NoError(t, held.Context().Err())
		r.nothingOffered()
		held.Ack()
		r.next("3")
	})
}

// After a reconnection the broker sends again what a handler is still running.
func TestARedeliveryWaitsForTheOldHandler(t *testing.T) {
	inBubble(t, 4, func(t *testing.T, r *rig) {
		ctx, cut := context.WithCancel(t.Context())
		r.add(r.Source(ctx), "old", "k")
		held := r.next("old")
		cut()
		<-subscription.ArrivalFrom(held.Context()).Closing.Done()

		r.add(r.Source(t.Context()), "again", "k")
		r.nothingOffered()
		require.NoError(t, held.Context().Err())
		held.Nack()
		r.next("again")
	})
}

func TestCloseCountsLateAcksAndGivesUpOnSilence(t *testing.T) {
	inBubble(t, 3, func(t *testing.T, r *rig) {
		src := r.Source(t.Context())
		r.add(src, "late", "k")
		r.add(src, "behind", "k")
		r.add(src, "silent", "")
		late := r.next("late")
		r.next("silent")
		go func() { assert.Error(t, src.Add(r.item("blocked", ""))) }()
		time.AfterFunc(time.Minute+subscription.AnswerTime/2, func() { late.Ack() })

		start := time.Now()
		r.Close()
		assert.Equal(t, time.Minute+subscription.AnswerTime, time.Since(start))
		require.Len(t, r.outcomes, 3)
		assert.Equal(t, outcomeOf{"behind", Released}, <-r.outcomes)
		assert.Equal(t, outcomeOf{"late", Acked}, <-r.outcomes)
		assert.Equal(t, outcomeOf{"silent", Released}, <-r.outcomes)
		_, open := <-r.Messages()
		assert.False(t, open)
	})
}
