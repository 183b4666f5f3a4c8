package window

import (
	"context"
	"math/rand/v2"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/internal/wire/subscription"
)

// Handlers of random lengths run while their source or their window closes at a random time.
func TestClosingCancelsOnlyWhatOverruns(t *testing.T) {
	const count, grace = 30, time.Minute
	for seed := range uint64(200) {
		inBubble(t, count, func(t *testing.T, r *rig) {
			random := rand.New(rand.NewPCG(seed, 0))
			src := r.Source(t.Context())
			// Handlers take whole seconds, so none ends at the same instant as a limit.
			closeAfter := time.Duration(random.IntN(100))*time.Second + time.Millisecond
			closeAt := time.Now().Add(closeAfter)
			takes, want := map[string]time.Duration{}, map[string]Outcome{}
			keyFreeAfter := map[string]time.Duration{}
			for i := range count {
				id, key := strconv.Itoa(i), strconv.Itoa(random.IntN(8))
				takes[id] = time.Duration(random.IntN(100)) * time.Second
				starts := keyFreeAfter[key]
				keyFreeAfter[key] += takes[id]
				want[id] = Released
				if starts < closeAfter && keyFreeAfter[key] < closeAfter+grace {
					want[id] = Acked
				}
				r.add(src, id, key)
			}

			var handlers sync.WaitGroup
			handlers.Go(func() {
				for msg := range r.Messages() {
					assert.True(t, time.Now().Before(closeAt), "seed %d: handed out while closing", seed)
					handlers.Go(func() {
						select {
						case <-time.After(takes[msg.UUID]):
							msg.Ack()
						case <-msg.Context().Done():
							assert.Equal(t, grace, time.Since(closeAt), "seed %d", seed)
							msg.Nack()
						}
					})
				}
			})
			time.Sleep(closeAfter)
			if seed%2 == 0 {
				src.Close()
			}
			r.Close()
			handlers.Wait()

			got := map[string]Outcome{}
			for range count {
				o := <-r.outcomes
				got[o.id] = o.outcome
			}
			assert.Equal(t, want, got, "seed %d", seed)
		})
	}
}

func TestOwnedSinceIsTheFirstAddAfterATakeover(t *testing.T) {
	inBubble(t, 1, func(t *testing.T, r *rig) {
		src := r.Source(t.Context())
		ownedFor := func() time.Duration {
			time.Sleep(time.Second)
			r.add(src, "m", "")
			msg := r.next("m")
			defer msg.Ack()
			return time.Since(subscription.ArrivalFrom(msg.Context()).OwnedSince)
		}
		assert.Zero(t, ownedFor())
		assert.Equal(t, time.Second, ownedFor())
		src.Regained()
		assert.Zero(t, ownedFor())
	})
}

func TestNoMessageOvertakesTheGreeting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var greeting subscription.Greeting
		w := New(greeting.Ask(t.Context()), Config{Size: 1, DrainTimeout: time.Second, Names: subscription.Names{Topic: "orders"}})
		defer w.Close()
		r := &rig{Window: w, t: t, outcomes: make(chan outcomeOf, 1)}
		added := make(chan error, 1)
		go func() { added <- w.Source(context.Background()).Add(r.item("real", "")) }()
		synctest.Wait()
		require.Empty(t, added)
		assert.True(t, greeting.Is(<-w.Messages()))
		r.next("real").Ack()
	})
}
