package middleware_test

import (
	"strings"
	"sync/atomic"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/middleware"
)

// These retries use no attempt, so nothing else would tell why a consumer crawls.
func TestRepeatedDeadlocksAreLoggedOnce(t *testing.T) {
	t.Parallel()
	r := newRig(t, testdb.New(t, testdb.Postgres), middleware.Config{})
	var deadlocks atomic.Int32
	f := r.serve(func(msg *message.Message) error {
		if deadlocks.Add(-1) >= 0 {
			return r.InTx(msg.Context(), "DO $$ BEGIN RAISE deadlock_detected; END $$")
		}
		return r.effect(msg)
	})
	deadlocks.Store(1)
	f.mustAck(t, order("A"))
	require.Empty(t, r.logged())
	deadlocks.Store(6)
	f.mustAck(t, order("B"))
	require.Equal(t, 1, strings.Count(r.logged(), "transaction keeps failing"))
	require.Contains(t, r.logged(), "40P01")
	require.Equal(t, testdb.Once("A", "B"), r.Ledger())
}
