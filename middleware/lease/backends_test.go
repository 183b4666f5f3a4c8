package lease_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/testkit/testchild"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
	"github.com/oncemill/oncemill/middleware"
	"github.com/oncemill/oncemill/middleware/lease"
)

var (
	errProvider = errors.New("the provider said no")
	servers     = []string{testdb.Postgres, testdb.MySQL, "redis"}
	all         = append([]string{testdb.SQLite}, servers...)
	// lasting neither expires nor renews within a test.
	lasting = lease.Config{TTL: time.Hour, Timeout: time.Hour}
	hasty   = lease.Config{TTL: time.Hour, Wait: time.Nanosecond}
)

func TestBackends(t *testing.T) {
	eachSite(t, map[string]func(*testing.T, site){
		"stampede": testStampede, "failure releases": testFailureReleases, "copy waits": testCopyWaits,
		"fencing": testFencing, "shutdown": testShutdown, "exact ids": testExactIDs, "SIGKILL": testKill,
	}, all...)
}

// TestClocks is apart from the busy tests, which could starve its renewals.
func TestClocks(t *testing.T) {
	eachSite(t, map[string]func(*testing.T, site){"renewal": testRenewal, "takeover": testTakeover, "retention": testRetention}, all...)
}

func TestOutages(t *testing.T) {
	eachSite(t, map[string]func(*testing.T, site){"silent backend": testSilentBackend, "mark": testMarkOutlastsOutage}, servers...)
}

func testStampede(t *testing.T, s site) {
	guards := []deliverer{s.guard(t, lasting), s.via(t, s.url).guard(t, lasting)}
	var keys [5]struct{ running, runs, effects atomic.Int32 }
	var wg sync.WaitGroup
	for i := range 8 * len(keys) {
		wg.Go(func() {
			key := &keys[i/8]
			err := guards[i%2](t.Context(), "stampede-"+strconv.Itoa(i/8), func(*message.Message) error {
				assert.EqualValues(t, 1, key.running.Add(1))
				defer key.running.Add(-1)
				if key.runs.Add(1) <= 2 {
					return errProvider
				}
				key.effects.Add(1)
				return nil
			})
			if err == nil {
				assert.EqualValues(t, 1, key.effects.Load(), "acked without the effect")
			} else {
				assert.ErrorIs(t, err, errProvider)
			}
		})
	}
	wg.Wait()
	for i := range keys {
		assert.EqualValues(t, 3, keys[i].runs.Load())
	}
}

func testFailureReleases(t *testing.T, s site) {
	d := s.guard(t, hasty)
	var leases []lease.Lease
	deliver := func(run effect) error {
		return d(t.Context(), "failing", func(msg *message.Message) error {
			l, _ := lease.From(msg.Context())
			leases = append(leases, l)
			return run(msg)
		})
	}
	assert.Equal(t, errProvider, deliver(func(*message.Message) error { return errProvider }))
	assert.ErrorContains(t, deliver(func(msg *message.Message) error { msg.Nack(); return nil }), "nacked")
	assert.Panics(t, func() { _ = deliver(func(*message.Message) error { panic("boom") }) })
	require.NoError(t, deliver(func(*message.Message) error { return nil }))
	require.NoError(t, deliver(mustNotRun(t)))
	require.Len(t, leases, 4)
	for i, l := range leases[1:] {
		assert.Equal(t, leases[0].Key, l.Key)
		assert.Greater(t, l.Fence, leases[i].Fence)
	}
}

func testCopyWaits(t *testing.T, s site) {
	for id, first := range map[string]error{"succeeds": nil, "fails": errProvider} {
		h := s.guard(t, lasting).hold(t.Context(), t, id)
		ran, waiter, d := false, make(chan error, 1), s.guard(t, lasting)
		go func() { waiter <- d(t.Context(), id, func(*message.Message) error { ran = true; return nil }) }()

		err := s.guard(t, hasty)(t.Context(), id, mustNotRun(t))
		assert.ErrorIs(t, err, lease.ErrHeld)
		assert.False(t, middleware.ShouldPoison(err))
		assert.Empty(t, waiter)

		assert.Equal(t, first, h.end(first))
		require.NoError(t, <-waiter)
		assert.Equal(t, first != nil, ran)
	}
}

func testFencing(t *testing.T, s site) {
	for id, stale := range map[string]error{"stale mark": nil, "stale release": errProvider} {
		old := s.guard(t, lasting).hold(t.Context(), t, id)
		s.lapse(t, id)
		next := s.guard(t, lasting).hold(t.Context(), t, id)
		assert.Greater(t, next.lease.Fence, old.lease.Fence)
		if stale == nil {
			assert.ErrorIs(t, old.end(nil), lease.ErrLost)
		} else {
			assert.ErrorIs(t, old.end(stale), stale)
		}
		assert.ErrorIs(t, s.guard(t, hasty)(t.Context(), id, mustNotRun(t)), lease.ErrHeld)
		assert.NoError(t, next.end(nil))
	}

	// A lease that ran out with no taker can still be marked, which saves a repeat.
	late := s.guard(t, lasting).hold(t.Context(), t, "late")
	s.lapse(t, "late")
	assert.NoError(t, late.end(nil))
	assert.NoError(t, s.guard(t, hasty)(t.Context(), "late", mustNotRun(t)))
}

func testShutdown(t *testing.T, s site) {
	for id, answer := range map[string]error{"finished": nil, "stopped": context.Canceled} {
		ctx, cancel := context.WithCancel(t.Context())
		h := s.guard(t, lasting).hold(ctx, t, id)
		cancel()
		<-h.ctx.Done()
		assert.Equal(t, answer, h.end(answer))
		_, ran := s.guard(t, hasty).runs(t, id)
		assert.Equal(t, answer != nil, ran)
	}
}

func testExactIDs(t *testing.T, s site) {
	d, keys := s.guard(t, hasty), map[string]bool{}
	for _, id := range []string{"a", "A", "a ", "á", "\xff\x00'?", strings.Repeat("a", oncemill.MaxBizIDBytes)} {
		l, ran := d.runs(t, id)
		assert.True(t, ran, id)
		keys[l.Key] = true
	}
	assert.Len(t, keys, 6)
}

func testRenewal(t *testing.T, s site) {
	const ttl = 5 * time.Second
	h := s.guard(t, lease.Config{TTL: ttl}).hold(t.Context(), t, "renewed")
	assert.ErrorIs(t, s.guard(t, lease.Config{Wait: ttl + ttl/5})(t.Context(), "renewed", mustNotRun(t)), lease.ErrHeld)
	assert.NoError(t, h.ctx.Err())
	assert.NoError(t, h.end(nil))
}

func testTakeover(t *testing.T, s site) {
	old := s.guard(t, lease.Config{TTL: time.Second, Timeout: time.Hour}).hold(t.Context(), t, "taken")
	testdb.Await(t, "another takes the key between two renewals", func() bool {
		s.lapse(t, "taken")
		return s.guard(t, hasty)(t.Context(), "taken", func(*message.Message) error { return nil }) == nil
	})
	<-old.ctx.Done()
	assert.ErrorIs(t, context.Cause(old.ctx), lease.ErrLost)
	assert.ErrorIs(t, old.end(old.ctx.Err()), lease.ErrLost)
}

func testRetention(t *testing.T, s site) {
	d := s.guard(t, lease.Config{Retention: time.Second})
	removed, _ := d.runs(t, "removed")
	first, _ := d.runs(t, "forgotten")
	testdb.Await(t, "the key is new again", func() bool {
		again, ran := d.runs(t, "forgotten")
		return ran && assert.Greater(t, again.Fence, first.Fence)
	})
	if s.db != nil {
		s.via(t, s.url).guard(t, lasting).runs(t, "sweeping") // a new backend sweeps at its first key
		assert.Zero(t, s.db.Count("effect_lease WHERE biz_id = ?", []byte("removed")))
	}
	again, _ := d.runs(t, "removed")
	assert.Greater(t, again.Fence, removed.Fence)
}

func testSilentBackend(t *testing.T, s site) {
	proxy, url := testenv.Proxy(t, s.url)
	h := s.via(t, url).guard(t, lease.Config{TTL: time.Second, Timeout: time.Hour}).hold(t.Context(), t, "silent")
	proxy.Stall()
	<-h.ctx.Done()
	assert.ErrorIs(t, context.Cause(h.ctx), lease.ErrLost)
	_, ran := s.guard(t, lasting).runs(t, "silent")
	assert.True(t, ran)
	proxy.Restore()
	assert.ErrorIs(t, h.end(nil), lease.ErrLost)
}

func testMarkOutlastsOutage(t *testing.T, s site) {
	proxy, url := testenv.Proxy(t, s.url)
	d := s.via(t, url).guard(t, lasting)
	h := d.hold(t.Context(), t, "outage")
	proxy.DropReplies()
	h.answer <- nil
	testdb.Await(t, "an answer is lost", func() bool { return proxy.Dropped() > 0 })
	proxy.Cut()
	assert.ErrorIs(t, d(t.Context(), "meanwhile", mustNotRun(t)), oncemill.ErrUnavailable)
	assert.Empty(t, h.result)
	proxy.Restore()
	assert.NoError(t, <-h.result)
	assert.NoError(t, s.guard(t, hasty)(t.Context(), "outage", mustNotRun(t)))
}

func init() {
	testchild.Role("sender", func(args []string) error {
		s, _, err := connect(args[0], args[1])
		if err != nil {
			return err
		}
		d, err := newDeliverer(s.Backend, lease.Config{TTL: 2 * time.Second})
		for err == nil || errors.Is(err, lease.ErrLost) {
			err = d(context.Background(), "killed", func(msg *message.Message) error {
				l, _ := lease.From(msg.Context())
				if err := os.WriteFile(args[2], fmt.Appendln(nil, l.Key, l.Fence), 0o600); err != nil {
					return err
				}
				testchild.Hang()
				return nil
			})
		}
		return err
	})
}

// testKill shows the gap: the effect is made twice, under one key.
func testKill(t *testing.T, s site) {
	provider := filepath.Join(t.TempDir(), "provider")
	testchild.Start(t, "sender", s.url, s.prefix, provider)()
	call, err := os.ReadFile(provider)
	require.NoError(t, err)
	var first lease.Lease
	_, err = fmt.Sscan(string(call), &first.Key, &first.Fence)
	require.NoError(t, err)

	d := s.guard(t, lasting)
	second, ran := d.runs(t, "killed")
	require.True(t, ran)
	assert.Equal(t, first.Key, second.Key)
	assert.Greater(t, second.Fence, first.Fence)
	assert.NoError(t, d(t.Context(), "killed", mustNotRun(t)))
}
