package middleware_test

import (
	"context"
	"errors"
	"os/signal"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/internal/ops/dburl"
	"github.com/oncemill/oncemill/internal/testkit/testchild"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/middleware"
	"github.com/oncemill/oncemill/store"
)

func init() { testchild.Role("slow consumer", slowConsumer) }

// slowConsumer holds order A in its handler until SIGTERM, and then does as its
// second argument says: commit, fail, or shut down.
func slowConsumer(args []string) error {
	terminated, cancel := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer cancel()
	db, dialect, err := dburl.Open(args[0])
	check(err)
	ending := args[1]
	guard := must(middleware.NewGuard(must(store.New(terminated, db, dialect, store.Config{})), middleware.Config{MaxAttempts: 1}))
	running, install := context.Background(), guard.Middleware
	if ending == "shut down" {
		running, install = terminated, guard.Stack
	}

	router, f := must(message.NewRouter(message.RouterConfig{}, nil)), newFeed()
	router.AddConsumerHandler("deduct", topic, f, func(msg *message.Message) error {
		tx := must(store.Tx(msg.Context()))
		must(tx.Exec("INSERT INTO ledger VALUES ('child')"))
		testchild.Reached()
		<-terminated.Done()
		if ending == "fail" {
			return errHandler
		}
		if ending == "shut down" {
			<-msg.Context().Done()
			return errors.New("an error that does not mention the shutdown")
		}
		return nil
	}).AddMiddleware(install)
	go func() { check(router.Run(running)) }()
	<-router.Running()
	if acked := <-f.send(order("A")); acked != (ending == "commit") {
		return errors.New("the message got the wrong answer")
	}
	return nil
}

func TestOneIDInTwoProcesses(t *testing.T) {
	t.Parallel()
	for ending, winner := range map[string]string{"commit": "child", "fail": "parent", "shut down": "parent"} {
		t.Run(ending, func(t *testing.T) {
			t.Parallel()
			testdb.Each(t, func(t *testing.T, db *testdb.DB) {
				r := newRig(t, db, middleware.Config{})
				var runs atomic.Int32
				f := r.serve(func(msg *message.Message) error {
					runs.Add(1)
					return r.Effect(msg.Context(), "parent")
				})
				end := testchild.Launch(t, "slow consumer", db.URL, ending)
				acked := f.send(order("A"))
				r.AwaitWaiters(1)
				require.Zero(t, runs.Load(), "the handlers overlap")
				require.Empty(t, acked)

				require.NoError(t, end(syscall.SIGTERM))
				require.True(t, <-acked)
				require.Equal(t, testdb.Once(winner), r.Ledger())
				require.Empty(t, r.deadLetters())
			})
		})
	}
}
