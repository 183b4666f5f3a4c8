package store_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/store"
)

func init() {
	testdb.AlsoOnPgx()
	testdb.AlsoOnMariaDB()
}

func key(id string) oncemill.Key { return oncemill.Key{Consumer: "c", BizType: "t", BizID: id} }

// apply runs an effect named after the id once, and reports whether it ran.
func apply(t *testing.T, db *testdb.DB, st *store.Store, k oncemill.Key) bool {
	t.Helper()
	applied, err := st.Once(t.Context(), k, func(ctx context.Context) error { return db.Effect(ctx, k.BizID) })
	require.NoError(t, err)
	return applied
}

type result struct {
	applied bool
	err     error
}

func goOnce(ctx context.Context, st *store.Store, k oncemill.Key, fn func(context.Context) error) <-chan result {
	done := make(chan result, 1)
	go func() {
		applied, err := st.Once(ctx, k, fn)
		done <- result{applied, err}
	}()
	return done
}

// holdOpen claims a key and keeps its transaction open until end is called.
func holdOpen(t *testing.T, db *testdb.DB, st *store.Store, k oncemill.Key) (end func(error) result) {
	t.Helper()
	entered, release := make(chan struct{}), make(chan error)
	done := goOnce(t.Context(), st, k, func(ctx context.Context) error {
		if err := db.Effect(ctx, k.BizID); err != nil {
			return err
		}
		close(entered)
		select {
		case err := <-release:
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	})
	select {
	case <-entered:
	case r := <-done:
		require.FailNow(t, "the claim ended early", "%v", r)
	}
	return func(err error) result {
		release <- err
		return <-done
	}
}
