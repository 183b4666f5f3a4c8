// Package rediscache puts Redis in front of the guard's database, so that a
// repeat costs no transaction. The database still decides about every key that
// Redis does not know: Redis being down, slow, flushed or full changes no result.
package rediscache

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// Config configures a [Cache]. The zero value is ready to use.
type Config struct {
	// TTL is how long Redis keeps a key. The default is an hour.
	TTL time.Duration
	// Prefix begins every key. The default is "oncemill:".
	Prefix string
	// Timeout is how long a look-up waits for Redis. The default is 100ms.
	Timeout time.Duration
}

// Cache is a middleware.Cache in Redis. Concurrent calls share round trips,
// and writes happen in the background. After a failure it answers nothing and
// waits for nothing, until a check in the background finds Redis well again.
type Cache struct {
	client redis.UniversalClient
	cfg    Config
	reads  pipeline
	writes pipeline

	// failure is why Redis is being passed over, or nil.
	failure atomic.Pointer[failure]
}

type failure struct {
	err      error
	at       time.Time
	checking atomic.Bool
}

// checkEvery is how often a Redis that has failed is tried again.
const checkEvery = time.Second

// New returns a cache on client, which the caller still owns. It does not
// connect, so a program can start while Redis is down.
func New(client redis.UniversalClient, cfg Config) (*Cache, error) {
	switch {
	case client == nil:
		return nil, errors.New("rediscache: the client is nil")
	case cfg.TTL < 0:
		return nil, errors.New("rediscache: TTL is negative")
	case cfg.Timeout < 0:
		return nil, errors.New("rediscache: Timeout is negative")
	}
	cfg.TTL, cfg.Timeout = cmp.Or(cfg.TTL, time.Hour), cmp.Or(cfg.Timeout, 100*time.Millisecond)
	cfg.Prefix = cmp.Or(cfg.Prefix, "oncemill:")
	c := &Cache{client: client, cfg: cfg}
	c.reads.send, c.writes.send = c.read, c.write
	return c, nil
}

var errSlow = errors.New("rediscache: Redis did not answer in time")

// Get returns the key's value, or nil.
func (c *Cache) Get(ctx context.Context, key string) ([]byte, error) {
	if err := c.passedOver(); err != nil {
		return nil, err
	}
	r := &request{key: c.cfg.Prefix + key, done: make(chan struct{})}
	if err := c.reads.add(r); err != nil {
		return nil, err
	}
	// The client honours a context's deadline only if it was configured to.
	timer := time.NewTimer(c.cfg.Timeout)
	defer timer.Stop()
	select {
	case <-r.done:
		return r.value, r.err
	case <-timer.C:
		c.fail(errSlow)
		return nil, errSlow
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// Set queues the write and returns at once. An error may be an earlier write's.
func (c *Cache) Set(_ context.Context, key string, value []byte) error {
	if err := c.passedOver(); err != nil {
		return err
	}
	return c.writes.add(&request{key: c.cfg.Prefix + key, value: value})
}

func (c *Cache) read(requests []*request) error {
	replies, _ := c.exec(func(ctx context.Context, p redis.Pipeliner) {
		for _, r := range requests {
			p.Get(ctx, r.key)
		}
	})
	for i, r := range requests {
		if reply, ok := replies[i].(*redis.StringCmd); ok && !errors.Is(reply.Err(), redis.Nil) {
			r.value, r.err = []byte(reply.Val()), reply.Err()
		}
		if r.err != nil {
			c.fail(r.err)
		}
		close(r.done)
	}
	return nil
}

// write does not switch reads off when it fails: a full Redis still answers them.
func (c *Cache) write(requests []*request) error {
	_, err := c.exec(func(ctx context.Context, p redis.Pipeliner) {
		for _, r := range requests {
			p.Set(ctx, r.key, r.value, c.cfg.TTL)
		}
	})
	return err
}

func (c *Cache) exec(queue func(context.Context, redis.Pipeliner)) ([]redis.Cmder, error) {
	ctx, cancel := context.WithTimeout(context.Background(), max(c.cfg.Timeout, checkEvery))
	defer cancel()
	p := c.client.Pipeline()
	queue(ctx, p)
	return p.Exec(ctx)
}

func (c *Cache) fail(err error) { c.failure.CompareAndSwap(nil, &failure{err: err, at: time.Now()}) }

// passedOver returns the standing failure. No message ever waits for the check.
func (c *Cache) passedOver() error {
	f := c.failure.Load()
	if f == nil {
		return nil
	}
	if time.Since(f.at) > checkEvery && f.checking.CompareAndSwap(false, true) {
		go c.check()
	}
	return f.err
}

func (c *Cache) check() {
	start := time.Now()
	_, err := c.exec(func(ctx context.Context, p redis.Pipeliner) { p.Get(ctx, c.cfg.Prefix) })
	switch {
	case err != nil && !errors.Is(err, redis.Nil):
		c.failure.Store(&failure{err: err, at: time.Now()})
	case time.Since(start) > c.cfg.Timeout:
		c.failure.Store(&failure{err: errSlow, at: time.Now()})
	default:
		c.failure.Store(nil)
	}
}
