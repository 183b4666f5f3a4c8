package middleware_test

import (
	"context"
	"errors"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/middleware"
)

func TestTheCacheHoldsOnlyWhatHasCommitted(t *testing.T) {
	cache := must(middleware.NewMemoryCache(2))
	r := newRig(t, testdb.New(t, testdb.SQLite), middleware.Config{Cache: cache})
	first := firstTime()
	f := r.serve(func(msg *message.Message) error {
		if err := r.effect(msg); err != nil || !first(id(msg)) {
			return err
		}
		return errHandler
	})
	for _, bizID := range []string{"A", "A", "B", "C", "A"} {
		f.mustAck(t, order(bizID))
	}
	require.Equal(t, testdb.Once("A", "B", "C"), r.Ledger())
	require.Len(t, r.seen(oncemill.EventCachedDuplicate), 1)
	require.Len(t, r.seen(oncemill.EventDuplicate), 1, "A has been pushed out")

	changed := order("A")
	changed.Payload = nil
	f.mustAck(t, changed)
	require.Len(t, r.seen(oncemill.EventMismatch), 1)

	other := newRig(t, testdb.New(t, testdb.SQLite), middleware.Config{Cache: cache})
	other.serve(other.effect).mustAck(t, order("A"))
	require.Equal(t, testdb.Once("A"), other.Ledger(), "one database's keys answered for another's")
}

type brokenCache struct{}

func (brokenCache) Get(context.Context, string) ([]byte, error) { return nil, errors.New("down") }
func (brokenCache) Set(context.Context, string, []byte) error   { return errors.New("down") }

func TestABrokenCacheChangesNoResult(t *testing.T) {
	r := newRig(t, testdb.New(t, testdb.SQLite), middleware.Config{Cache: brokenCache{}})
	r.serve(r.effect).mustAck(t, order("A"), order("A"))
	require.Equal(t, testdb.Once("A"), r.Ledger())
	require.Len(t, r.seen(oncemill.EventCacheFailed), 4)
}
