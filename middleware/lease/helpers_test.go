package lease_test

import (
	"context"
	"encoding/hex"
	"log/slog"
	"strings"
	"testing"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/ops/dburl"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
	"github.com/oncemill/oncemill/internal/wire"
	"github.com/oncemill/oncemill/middleware/lease"
	"github.com/oncemill/oncemill/middleware/lease/redislease"
	"github.com/oncemill/oncemill/store"
)

var quiet = slog.New(slog.DiscardHandler)

// site is where one test keeps its leases.
type site struct {
	url, prefix string
	lease.Backend
	store *store.Store
	db    *testdb.DB
	redis *redis.Client
}

func connect(url, prefix string) (s site, closer func() error, err error) {
	s = site{url: url, prefix: prefix}
	if strings.HasPrefix(url, "redis") {
		opts, err := redis.ParseURL(url)
		if err != nil {
			return s, nil, err
		}
		opts.ContextTimeoutEnabled = true
		s.redis = redis.NewClient(opts)
		s.Backend, err = redislease.New(s.redis, redislease.Config{Prefix: prefix, Logger: quiet})
		return s, s.redis.Close, err
	}
	db, dialect, err := dburl.Open(url)
	if err != nil {
		return s, nil, err
	}
	s.store, err = store.New(context.Background(), db, dialect, store.Config{Logger: quiet})
	s.Backend = lease.SQL(s.store)
	return s, db.Close, err
}

// via is another process's view of the site.
func (s site) via(t *testing.T, url string) site {
	t.Helper()
	other, closer, err := connect(url, s.prefix)
	require.NoError(t, err)
	t.Cleanup(func() { _ = closer() })
	return other
}

func newSite(t *testing.T, kind string) site {
	t.Helper()
	if kind != "redis" {
		db := testdb.Open(t, testdb.URL(t, kind))
		s := site{}.via(t, db.URL)
		s.db = db
		return s
	}
	s := site{prefix: testenv.Name("lease") + ":"}.via(t, testenv.URL(t, testenv.Redis))
	t.Cleanup(func() {
		if keys := s.redis.Keys(context.Background(), s.prefix+"*").Val(); len(keys) > 0 {
			s.redis.Del(context.Background(), keys...)
		}
	})
	return s
}

// eachSite runs the cases on each backend. Most of them wait for a clock, so
// they all run at once, which t.Parallel would limit to the number of cores.
func eachSite(t *testing.T, cases map[string]func(*testing.T, site), kinds ...string) {
	t.Helper()
	together(t, kinds, func(t *testing.T, kind string) {
		s := newSite(t, kind)
		var names []string
		for name := range cases {
			names = append(names, name)
		}
		together(t, names, func(t *testing.T, name string) { cases[name](t, s) })
	})
}

func together(t *testing.T, names []string, test func(*testing.T, string)) {
	t.Helper()
	done := make(chan struct{})
	for _, name := range names {
		go func() {
			defer func() { done <- struct{}{} }()
			t.Run(name, func(t *testing.T) { test(t, name) })
		}()
	}
	for range names {
		<-done
	}
}

// lapse ends a lease now, as the backend sees it.
func (s site) lapse(t *testing.T, id string) {
	t.Helper()
	if s.redis == nil {
		s.db.MustExec("UPDATE effect_lease SET held_until = "+
			map[bool]string{true: "0", false: "'2000-01-01'"}[s.db.Kind == testdb.SQLite]+" WHERE entry_key = ?", digest(id))
		return
	}
	require.NoError(t, s.redis.HSet(t.Context(), s.prefix+hex.EncodeToString(digest(id)), "held_until", 0).Err())
}

func digest(id string) []byte {
	sum := wire.Digest(oncemill.Key{Consumer: "sms", BizID: id})
	return sum[:]
}

type effect func(msg *message.Message) error

// deliverer passes a new message with that id through a guard.
type deliverer func(ctx context.Context, id string, run effect) error

func newDeliverer(b lease.Backend, cfg lease.Config) (deliverer, error) {
	cfg.Consumers = map[string]string{"": "sms"}
	guard, err := lease.NewGuard(b, cfg)
	return func(ctx context.Context, id string, run effect) error {
		msg := message.NewMessageWithContext(ctx, watermill.NewUUID(), nil)
		msg.Metadata.Set(oncemill.MetadataBizID, id)
		_, err := guard.Middleware(func(msg *message.Message) ([]*message.Message, error) { return nil, run(msg) })(msg)
		return err
	}, err
}

func (s site) guard(t *testing.T, cfg lease.Config) deliverer {
	t.Helper()
	d, err := newDeliverer(s.Backend, cfg)
	require.NoError(t, err)
	return d
}

// runs delivers a message whose handler succeeds, and returns its lease if it ran.
func (d deliverer) runs(t *testing.T, id string) (l lease.Lease, ran bool) {
	t.Helper()
	require.NoError(t, d(t.Context(), id, func(msg *message.Message) error {
		l, ran = lease.From(msg.Context())
		return nil
	}))
	return l, ran
}

// holder is a handler that has started, and waits to be told how to end.
type holder struct {
	ctx    context.Context
	lease  lease.Lease
	answer chan error
	result chan error
}

// hold delivers again if a slow machine costs a short lease before its handler starts.
func (d deliverer) hold(ctx context.Context, t *testing.T, id string) *holder {
	t.Helper()
	h := &holder{answer: make(chan error, 1), result: make(chan error, 1)}
	entered := make(chan struct{})
	for {
		go func() {
			h.result <- d(ctx, id, func(msg *message.Message) error {
				h.ctx = msg.Context()
				h.lease, _ = lease.From(h.ctx)
				close(entered)
				return <-h.answer
			})
		}()
		select {
		case <-entered:
			return h
		case err := <-h.result:
			require.ErrorIs(t, err, lease.ErrLost)
		}
	}
}

func (h *holder) end(err error) error {
	h.answer <- err
	return <-h.result
}

func mustNotRun(t *testing.T) effect {
	return func(*message.Message) error {
		t.Error("the handler ran")
		return nil
	}
}
