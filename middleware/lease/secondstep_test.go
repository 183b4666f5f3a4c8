package lease_test

import (
	"bytes"
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/middleware/lease"
	"github.com/oncemill/oncemill/store"
)

var errBooking = errors.New("the booking failed")

func keyOf(bizID string) oncemill.Key {
	return oncemill.Key{Consumer: "charge", BizType: paymentsTopic, BizID: bizID}
}

func TestTheSecondStepCommitsOnceWithTheMark(t *testing.T) {
	eachDatabase(t, func(t *testing.T, w world) {
		p := w.process(lease.Config{})
		p.serve(w.provider.charge, p.book)
		var bizIDs []string
		for range 3 {
			var copies []*message.Message
			copies, bizIDs = payments(10)
			w.publish(copies...)
		}
		p.await(oncemill.EventDuplicate, 20)
		p.await(oncemill.EventApplied, 10)
		p.assertBooked(bizIDs...)
		assert.Len(t, p.seen(oncemill.EventHandled), 10)
	})
}

func TestAShutdownLetsTheSecondStepCommit(t *testing.T) {
	eachDatabase(t, func(_ *testing.T, w world) {
		p := w.process(lease.Config{})
		p.assertBooked(closeDuring(p, 20, func(effect effectFunc) { p.serve(effect, p.book) })...)
	})
}

func TestAFailingSecondStepDoesNotRepeatTheEffect(t *testing.T) {
	eachDatabase(t, func(t *testing.T, w world) {
		first, tries := w.process(lease.Config{}), new(atomic.Int32)
		first.serve(w.provider.charge, func(msg *message.Message, answer []byte) error {
			assert.NoError(t, first.book(msg, answer))
			clear(answer) // the next try must not see this
			switch tries.Add(1) {
			case 1:
				panic("boom")
			case 2:
				msg.Nack()
				return nil
			}
			return errLater
		})
		w.publish(payment("A"))
		testdb.Await(t, "the third try has failed", func() bool { return len(first.seen(oncemill.EventRetried)) == 3 })
		first.stop()
		assert.Empty(t, w.Ledger())
		assert.Zero(t, w.Count("outbox_message")+w.Count("effect_lease WHERE done = 1"))

		second := w.process(lease.Config{})
		second.serve(w.provider.charge, second.bookAndFail(oncemill.Permanent(errBooking))).runNow()
		second.await(oncemill.EventParked, 1)
		second.stop()

		third := w.process(lease.Config{})
		third.serve(w.provider.charge, third.book)
		require.NoError(t, third.store.Replay(t.Context(), third.letters()[0].ID))
		third.await(oncemill.EventApplied, 1)
		third.assertBooked("A")
		assert.Zero(t, w.Count("waiting_message")+w.Count("dead_letter"))
	})
}

func TestAnswersOfEverySize(t *testing.T) {
	eachDatabase(t, func(t *testing.T, w world) {
		answers := map[string][]byte{
			"nil": nil, "binary": []byte("=\x00\xff"), "largest": bytes.Repeat([]byte{0xfe}, 1<<20), "too large": make([]byte, 1<<20+1),
		}
		tries := map[string]*atomic.Int32{"nil": {}, "binary": {}, "largest": {}, "too large": {}}
		p := w.process(patient).serve(func(msg *message.Message) ([]byte, error) {
			_, err := w.provider.charge(msg)
			return answers[bizIDOf(msg)], err
		}, func(msg *message.Message, answer []byte) error {
			assert.True(t, bytes.Equal(answers[bizIDOf(msg)], answer), bizIDOf(msg))
			if tries[bizIDOf(msg)].Add(1) == 1 {
				return errBooking
			}
			return nil
		})
		for bizID := range answers {
			w.publish(payment(bizID))
		}
		p.await(oncemill.EventApplied, len(answers))
		assert.ElementsMatch(t, []string{"nil", "binary", "largest", "too large", "too large"}, w.provider.charges())
		assert.Contains(t, p.logged(), "answer is over 1 MiB")
	})
}

func TestAnAnswerOutlastsAShortRetention(t *testing.T) {
	eachDatabase(t, func(t *testing.T, w world) {
		cfg := lease.Config{Retention: time.Hour}
		first := w.process(cfg)
		first.serve(w.provider.charge, first.bookAndFail(oncemill.Permanent(errBooking)))
		w.publish(payment("A"))
		first.await(oncemill.EventParked, 1)
		first.stop()

		w.ageLeases(7 * 24 * time.Hour)
		second := w.process(cfg)
		second.serve(w.provider.charge, second.book)
		require.NoError(t, second.store.Replay(t.Context(), second.letters()[0].ID))
		second.await(oncemill.EventApplied, 1)
		second.assertBooked("A")
	})
}

func TestAnAnswerIsNotGivenToOtherContent(t *testing.T) {
	eachDatabase(t, func(t *testing.T, w world) {
		p, healed := w.process(lease.Config{}), new(atomic.Bool)
		p.serve(w.provider.charge, func(msg *message.Message, answer []byte) error {
			if !healed.Load() {
				return errLater
			}
			return p.book(msg, answer)
		})
		w.publish(payment("A"))
		p.await(oncemill.EventWaiting, 1)
		healed.Store(true)
		other := payment("A")
		other.Payload = []byte("another amount")
		w.publish(other)
		assert.ErrorIs(t, p.await(oncemill.EventParked, 1)[0].Err, oncemill.ErrPayloadMismatch)
		assert.Empty(t, w.Ledger())

		p.runNow()
		p.await(oncemill.EventApplied, 1)
		p.assertBooked("A")
	})
}

// The second step cannot commit for a key that has a record, so an effect made for it would be booked nowhere.
func TestAKeyWithARecordGetsNoEffect(t *testing.T) {
	eachDatabase(t, func(t *testing.T, w world) {
		p := w.process(lease.Config{Retention: time.Hour})
		p.serve(w.provider.charge, p.book)
		w.publish(payment("A"), payment("B"))
		p.await(oncemill.EventApplied, 2)
		w.ageLeases(2 * time.Hour)
		must(p.store.Settle(t.Context(), keyOf("settled")))

		other := payment("B")
		other.Payload = []byte("another amount")
		w.publish(payment("A"), other, payment("settled"))
		p.await(oncemill.EventDuplicate, 1)
		parked := p.await(oncemill.EventParked, 2)
		assert.ErrorIs(t, errors.Join(parked[0].Err, parked[1].Err), oncemill.ErrPayloadMismatch)
		assert.ErrorIs(t, errors.Join(parked[0].Err, parked[1].Err), store.ErrSettled)
		assert.ElementsMatch(t, []string{"A", "B"}, w.provider.charges())
		assert.Equal(t, testdb.Once("receipt A", "receipt B"), w.Ledger())
	})
}

const stealLeases = "UPDATE effect_lease SET holder = 2, fence = fence + 1"

func mustNotBook(t *testing.T) stepFunc {
	return func(msg *message.Message, _ []byte) error { return mustNotRun(t)(msg) }
}

func TestALeaseLostDuringTheEffectGetsNoSecondStep(t *testing.T) {
	eachDatabase(t, func(t *testing.T, w world) {
		p := w.process(lease.Config{}).serve(func(msg *message.Message) ([]byte, error) {
			w.MustExec(stealLeases)
			return w.provider.charge(msg)
		}, mustNotBook(t))
		w.publish(payment("A"))
		assert.ErrorIs(t, p.await(oncemill.EventRetried, 1)[0].Err, lease.ErrLost)
		assert.Contains(t, p.logged(), "effect was made but not marked done")
		assert.Zero(t, w.Count("effect_lease WHERE done = 1 OR answer IS NOT NULL"))
	})
}

func TestALeaseLostAfterTheEffectGetsNoSecondStep(t *testing.T) {
	eachDatabase(t, func(t *testing.T, w world) {
		first := w.process(lease.Config{}).serve(w.provider.charge, mustNotBook(t))
		// An open claim of the key holds the second step up before its mark.
		_, err := first.store.Once(t.Context(), keyOf("A"), func(context.Context) error {
			w.publish(payment("A"))
			w.awaitRows("effect_lease WHERE answer IS NOT NULL", 1)
			w.MustExec(stealLeases)
			return errBooking
		})
		require.ErrorIs(t, err, errBooking)
		assert.ErrorIs(t, first.await(oncemill.EventRetried, 1)[0].Err, lease.ErrLost)
		first.stop()

		w.ageLeases(time.Hour)
		second := w.process(lease.Config{})
		second.serve(w.provider.charge, second.book).await(oncemill.EventApplied, 1)
		second.assertBooked("A")
	}, testdb.Postgres, testdb.MySQL)
}

func TestAHungEffectsLateAnswerReachesTheSecondStep(t *testing.T) {
	eachDatabase(t, func(t *testing.T, w world) {
		effect, starts, letGo := hanging(t, w.provider.charge)
		first := w.process(lease.Config{Timeout: time.Millisecond, MaxAttempts: 1}).serve(effect, mustNotBook(t))
		w.publish(payment("A"))
		first.await(oncemill.EventParked, 1)
		first.stop()
		letGo()

		second := w.process(patient)
		second.serve(effect, second.book)
		require.NoError(t, second.store.Replay(t.Context(), second.letters()[0].ID))
		second.await(oncemill.EventApplied, 1)
		second.assertBooked("A")
		assert.EqualValues(t, 1, starts.Load())
	})
}

func TestASecondStepThatEndsItsTransactionIsParked(t *testing.T) {
	eachDatabase(t, func(_ *testing.T, w world) {
		p := w.process(lease.Config{})
		p.serve(w.provider.charge, func(msg *message.Message, answer []byte) error {
			return errors.Join(p.book(msg, answer), testdb.EndTx(msg.Context(), true))
		})
		w.publish(payment("A"))
		p.await(oncemill.EventParked, 1)
		w.publish(payment("A"))
		p.await(oncemill.EventDuplicate, 1)
		p.assertBooked("A")
	}, testdb.Postgres, testdb.MySQL) // SQLite refuses the commit
}
