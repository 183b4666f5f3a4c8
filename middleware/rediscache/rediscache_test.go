package rediscache_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
	"github.com/oncemill/oncemill/middleware"
	"github.com/oncemill/oncemill/middleware/rediscache"
	"github.com/oncemill/oncemill/store"
)

func open(t *testing.T, url string, cfg rediscache.Config) (*rediscache.Cache, *redis.Client) {
	t.Helper()
	options, err := redis.ParseURL(url)
	require.NoError(t, err)
	client := redis.NewClient(options)
	t.Cleanup(func() { _ = client.Close() })
	cache, err := rediscache.New(client, cfg)
	require.NoError(t, err)
	return cache, client
}

func TestConcurrentCallersGetTheirOwnValues(t *testing.T) {
	t.Parallel()
	prefix := testenv.Name("cache")
	cache, client := open(t, testenv.URL(t, testenv.Redis), rediscache.Config{Prefix: prefix, Timeout: time.Minute})
	for i := 0; i <= 200; i += 2 {
		require.NoError(t, cache.Set(t.Context(), fmt.Sprint(i), fmt.Append(nil, "\xff", i)))
	}
	testdb.Await(t, "the last write lands", func() bool { return client.TTL(t.Context(), prefix+"200").Val() > 50*time.Minute })
	var wg sync.WaitGroup
	for i := range 200 {
		wg.Go(func() {
			got, err := cache.Get(t.Context(), fmt.Sprint(i))
			assert.NoError(t, err)
			assert.Equal(t, [][]byte{fmt.Append(nil, "\xff", i), nil}[i%2], got)
		})
	}
	wg.Wait()
}

func TestRedisInTroubleChangesNoResult(t *testing.T) {
	t.Parallel()
	server := testenv.Private(t, testenv.Redis)
	proxy, url := testenv.Proxy(t, server.URL())
	cache, _ := open(t, url, rediscache.Config{Timeout: time.Second})
	db := testdb.New(t, testdb.SQLite)
	var hits, failures atomic.Int64
	guard, err := middleware.NewGuard(db.Store(store.Config{Observer: func(_ context.Context, e oncemill.Event) {
		switch e.Kind {
		case oncemill.EventCachedDuplicate:
			hits.Add(1)
		case oncemill.EventCacheFailed:
			failures.Add(1)
		}
	}}), middleware.Config{Cache: cache, Consumers: map[string]string{"": "c"}})
	require.NoError(t, err)
	handler := guard.Middleware(func(msg *message.Message) ([]*message.Message, error) { return nil, db.Effect(msg.Context(), msg.UUID) })
	deliver := func(id string) {
		_, err := handler(message.NewMessage(id, nil))
		require.NoError(t, err)
	}
	until := func(counter *atomic.Int64, id string) {
		before := counter.Load()
		testdb.Await(t, id+" is noticed", func() bool { deliver(id); return counter.Load() > before })
	}

	until(&hits, "well")
	server.Ctl("FLUSHALL")
	until(&hits, "well")

	server.Ctl("CONFIG", "SET", "maxmemory", "1", "maxmemory-policy", "noeviction")
	until(&failures, "full")
	server.Ctl("CONFIG", "SET", "maxmemory", "0")
	until(&hits, "full")

	proxy.Stall()
	until(&failures, "slow")
	// A call that waited for anything would see its context has ended.
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	_, err = cache.Get(ended, "k")
	require.Error(t, err)
	require.NotErrorIs(t, err, context.Canceled)
	proxy.Restore()
	until(&hits, "slow")

	server.Kill()
	until(&failures, "down")
	server.Start()
	until(&hits, "down")
	assert.Equal(t, testdb.Once("well", "full", "slow", "down"), db.Ledger())
}

func Example() {
	client := redis.NewClient(&redis.Options{Addr: "127.0.0.1:6379"})
	defer client.Close()
	cache, err := rediscache.New(client, rediscache.Config{TTL: 10 * time.Minute})

	cfg := middleware.Config{Cache: cache} // for middleware.NewGuard
	fmt.Println(cfg.Cache != nil, err)
	// Output: true <nil>
}
