package outbox_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
	"github.com/oncemill/oncemill/outbox"
	"github.com/oncemill/oncemill/store"
)

func TestOpenTransactionsStallNothingAndAreNotSkipped(t *testing.T) {
	eachRig(t, func(t *testing.T, r rig) {
		out := &sink{}
		unrelated, err := r.BeginTx(t.Context(), nil)
		require.NoError(t, err)
		defer unrelated.Rollback()
		_, err = unrelated.Exec("INSERT INTO ledger VALUES ('x')")
		require.NoError(t, err)

		r.add("t", keyed("T0", "k"))
		t1 := r.open("t", keyed("T1", "k"))
		r.add("t", keyed("T2", "k"))
		t3 := r.open("t", keyed("T3", "k"))
		r.relay(out, outbox.RelayConfig{})
		out.await(t, 2)
		r.awaitEmpty()
		require.NoError(t, t3.Rollback())
		require.NoError(t, t1.Commit())
		r.awaitEmpty()
		assert.Equal(t, []string{"T0", "T2", "T1"}, out.ids())
	}, testdb.Postgres, testdb.MySQL)
}

func TestOrderHoldsWithThreeRelaysAndAFlakyBroker(t *testing.T) {
	eachRig(t, func(t *testing.T, r rig) {
		var mu sync.Mutex
		faults := rand.New(rand.NewPCG(1, 2))
		out := &sink{fault: func(string, *message.Message) error {
			mu.Lock()
			defer mu.Unlock()
			return map[int]error{0: assert.AnError, 1: oncemill.ErrUnavailable}[faults.IntN(60)]
		}}
		keys, want := rand.New(rand.NewPCG(3, 4)), map[string][]string{}
		for round := range 6 {
			var msgs []*message.Message
			for i := range 100 {
				key := fmt.Sprint(keys.IntN(1 + keys.IntN(1+keys.IntN(60)))) // a few are hot
				msgs = append(msgs, keyed(fmt.Sprint(round, "-", i), key))
				want[key] = append(want[key], msgs[i].UUID)
			}
			r.add(fmt.Sprint("topic", round%2), msgs...)
			if round >= 3 {
				r.relay(out, outbox.RelayConfig{BatchSize: 7 << round})
			}
		}
		r.awaitEmpty()
		got := map[string][]string{}
		for _, msg := range out.firsts() {
			got[msg.Metadata["key"]] = append(got[msg.Metadata["key"]], msg.UUID)
		}
		assert.Equal(t, want, got)
	})
}

func TestAPausedRelayLosesAndOverwritesNothing(t *testing.T) {
	eachRig(t, func(t *testing.T, r rig) {
		for name, lateAnswer := range map[string]error{"confirmed": nil, "refused": oncemill.Permanent(assert.AnError), "failed": assert.AnError} {
			r.add("t", keyed(name+"1", "k"), keyed(name+"2", "k"))
			stuck, wake := make(chan struct{}, 1), make(chan struct{})
			stopStale := r.relay(&sink{fault: func(_ string, msg *message.Message) error {
				if msg.UUID != name+"1" {
					return oncemill.ErrUnavailable
				}
				stuck <- struct{}{}
				<-wake
				return lateAnswer
			}}, outbox.RelayConfig{Lease: time.Hour, ShutdownTimeout: time.Hour})
			<-stuck
			stopped := make(chan struct{})
			go func() { stopStale(); close(stopped) }()
			time.Sleep(100 * time.Millisecond)                          // only so that the stale relay seldom wins its own rows back
			r.MustExec("UPDATE outbox_message SET due_at = created_at") // its lease runs out, unknown to it

			taken, finish := make(chan struct{}, 2), make(chan struct{})
			out := &sink{fault: func(string, *message.Message) error { taken <- struct{}{}; <-finish; return nil }}
			stops := []func(){r.relay(out, outbox.RelayConfig{Lease: time.Hour}), r.relay(out, outbox.RelayConfig{Lease: time.Hour})}
			<-taken
			close(wake)
			<-stopped
			assert.Equal(t, 1, r.Count("outbox_message WHERE message_id = ? AND state = 0 AND lease_token <> 0 AND last_error IS NULL", []byte(name+"1")), name)
			close(finish)
			r.awaitEmpty()
			assert.Equal(t, []string{name + "1", name + "2"}, out.ids())
			stops[0]()
			stops[1]()
		}
	})
}

func TestADeadRelaysRowsAreTakenOver(t *testing.T) {
	eachRig(t, func(t *testing.T, r rig) {
		r.add("t", keyed("1", "k"), keyed("2", "k"))
		dead := newRig(t, testdb.Open(t, r.URL))
		died := make(chan struct{})
		stop := dead.relay(&sink{fault: func(string, *message.Message) error {
			_ = dead.Close()
			close(died)
			return assert.AnError
		}}, outbox.RelayConfig{Lease: 3 * time.Second})
		<-died
		stop()
		out := &sink{}
		r.relay(out, outbox.RelayConfig{})
		r.awaitEmpty()
		assert.Equal(t, []string{"1", "2"}, out.ids())
	})
}

func TestAnOutageUsesNoAttempts(t *testing.T) {
	eachRig(t, func(t *testing.T, r rig) {
		for _, outage := range []error{oncemill.ErrUnavailable, errors.New("connection refused")} {
			var down atomic.Bool
			var failures atomic.Int64
			down.Store(true)
			out := &sink{fault: func(string, *message.Message) error {
				if down.Load() {
					failures.Add(1)
					return outage
				}
				return nil
			}}
			stop := r.relay(out, outbox.RelayConfig{MaxAttempts: 1})
			r.add("t", keyed("1", "a"), keyed("2", "a"), keyed("3", "b"))
			testdb.Await(t, "many tries fail", func() bool { return failures.Load() > 20 })
			assert.Equal(t, 3, r.Count("outbox_message WHERE attempts = 0 AND state <> 2"))
			stats, err := r.box.Stats(t.Context())
			require.NoError(t, err)
			assert.EqualValues(t, 3, stats.Pending)
			assert.Positive(t, stats.OldestDue)
			down.Store(false)
			r.awaitEmpty()
			assert.ElementsMatch(t, []string{"1", "2", "3"}, out.ids())
			stop()
		}
	})
}

func TestAHungBrokerBlocksNeitherBusinessNorShutdown(t *testing.T) {
	eachRig(t, func(t *testing.T, r rig) {
		stuck, never := make(chan struct{}, 10), make(chan struct{})
		defer close(never)
		r.add("t", keyed("1", "k"))
		stop := r.relay(&sink{fault: func(string, *message.Message) error { stuck <- struct{}{}; <-never; return nil }},
			outbox.RelayConfig{Lease: time.Hour, ShutdownTimeout: 4 * time.Second})
		<-stuck
		r.add("t", keyed("2", "k"), keyed("3", "other"))
		stop()
		assert.Equal(t, 3, r.Count("outbox_message WHERE attempts = 0"))
	})
}

func TestARefusedRowHoldsUpOnlyItsKey(t *testing.T) {
	eachRig(t, func(t *testing.T, r rig) {
		var mended atomic.Bool
		out := &sink{fault: func(_ string, msg *message.Message) error {
			if strings.HasPrefix(msg.UUID, "bad") && !mended.Load() {
				return oncemill.Permanent(oncemill.ErrTooLarge)
			}
			return nil
		}}
		msgs, wantA := []*message.Message{keyed("bad-a", "a"), keyed("bad-b", "b"), keyed("b", "b")}, []string{"bad-a"}
		for i := range 70 {
			msgs, wantA = append(msgs, keyed(fmt.Sprint("a", i), "a")), append(wantA, fmt.Sprint("a", i))
		}
		r.add("t", append(msgs, keyed("c", "c"))...)
		r.relay(out, outbox.RelayConfig{BatchSize: 10, Concurrency: 1})
		r.awaitRows("state = 1", 71)
		out.await(t, 1)
		assert.Equal(t, []string{"c"}, out.ids())

		parked := r.parked()
		require.Len(t, parked, 2)
		assert.Equal(t, "bad-a", string(parked[0].Message.Payload))
		assert.Contains(t, parked[0].Error, "too large")
		assert.WithinDuration(t, time.Now(), parked[0].ParkedAt, time.Hour)

		require.NoError(t, r.box.Discard(t.Context(), parked[1].ID))
		out.await(t, 2)
		mended.Store(true)
		require.NoError(t, r.box.Retry(t.Context(), parked[0].ID))
		r.awaitEmpty()
		assert.Equal(t, append([]string{"c", "b"}, wantA...), out.ids())
		require.ErrorIs(t, r.box.Retry(t.Context(), parked[0].ID), store.ErrNotFound)
	})
}

func TestARowThatFailsWhileOthersSucceedIsParked(t *testing.T) {
	eachRig(t, func(t *testing.T, r rig) {
		r.add("t", keyed("bad", "bad"))
		r.relay(&sink{fault: func(_ string, msg *message.Message) error {
			if msg.UUID == "bad" {
				panic("cannot encode")
			}
			return nil
		}}, outbox.RelayConfig{MaxAttempts: 3})
		testdb.Await(t, "it is parked", func() bool {
			r.add("t", message.NewMessage("", nil))
			return len(r.parked()) == 1
		})
		assert.Equal(t, 3, r.parked()[0].Attempts)
		assert.Contains(t, r.parked()[0].Error, "cannot encode")
	}, testdb.SQLite)
}

func TestAnUnroutableTopicHoldsUpNoOther(t *testing.T) {
	eachRig(t, func(t *testing.T, r rig) {
		var backlog []*message.Message
		for range 200 {
			backlog = append(backlog, message.NewMessage("", nil))
		}
		r.add("nowhere", backlog...)
		r.add("t", keyed("1", "k"))
		out := &sink{fault: func(topic string, _ *message.Message) error {
			return map[string]error{"nowhere": oncemill.ErrUnavailable}[topic]
		}}
		r.relay(out, outbox.RelayConfig{BatchSize: 5, MaxBackoff: time.Hour})
		out.await(t, 1)
		assert.Equal(t, []string{"1"}, out.ids())
	})
}

func TestTheRelayOutlastsADatabaseOutage(t *testing.T) {
	eachRig(t, func(t *testing.T, r rig) {
		proxy, url := testenv.Proxy(t, r.URL)
		cut := sync.OnceFunc(proxy.Cut)
		out := &sink{fault: func(string, *message.Message) error { cut(); return nil }}
		newRig(t, testdb.Open(t, url)).relay(out, outbox.RelayConfig{Lease: 2 * time.Second})
		r.add("t", keyed("1", "k"))
		out.await(t, 1)
		r.add("t", keyed("2", "k"))
		proxy.Restore()
		r.awaitEmpty()
		assert.Equal(t, []string{"1", "2"}, out.ids())
	}, testdb.Postgres, testdb.MySQL)
}

func TestACommitWakesTheRelay(t *testing.T) {
	eachRig(t, func(t *testing.T, r rig) {
		out := &sink{}
		r.relay(out, outbox.RelayConfig{PollInterval: time.Hour})
		producers := []rig{r, r, r}
		if r.Kind == testdb.Postgres {
			other := newRig(t, testdb.Open(t, r.URL))
			producers = append(producers, other, other)
		}
		for i, producer := range producers {
			producer.add("t", keyed(fmt.Sprint(i), "k"))
			out.await(t, i+1)
			r.awaitEmpty()
		}
		assert.Len(t, out.ids(), len(producers))
	})
}

func TestAHungTopicTakesNoOthersCalls(t *testing.T) {
	r := newRig(t, testdb.New(t, testdb.SQLite))
	hung, release := make(chan struct{}, 4), make(chan struct{})
	defer close(release)
	out := &sink{fault: func(topic string, _ *message.Message) error {
		if topic == "hung" {
			hung <- struct{}{}
			<-release
		}
		return nil
	}}
	r.add("hung", keyed("1", "a"), keyed("2", "b"))
	r.relay(out, outbox.RelayConfig{Concurrency: 2})
	<-hung
	<-hung
	r.add("t", keyed("3", "c"))
	out.await(t, 1)
	assert.Equal(t, []string{"3"}, out.ids())
}
