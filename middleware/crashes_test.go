package middleware_test

import (
	"context"
	"fmt"
	"os"
	"runtime/debug"
	"strconv"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/adapters/memory"
	"github.com/oncemill/oncemill/internal/ops/dburl"
	"github.com/oncemill/oncemill/internal/testkit/testchild"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/middleware"
	"github.com/oncemill/oncemill/store"
)

func init() { testchild.Role("dying consumer", dyingConsumer) }

func overflow(depth int) int { return overflow(depth+1) + 1 } //nolint:staticcheck // it is meant never to end

// dyingConsumer gets 200 orders at each start, as from a broker that has kept no ack. Its
// second argument says how it dies: "exit" or "overflow" at order 50, or a number of
// handler runs after which it is killed. It returns once every order is applied or parked.
func dyingConsumer(args []string) error {
	ctx := context.Background()
	db, dialect, err := dburl.Open(args[0])
	check(err)
	db.SetMaxOpenConns(8)
	guard := must(middleware.NewGuard(must(store.New(ctx, db, dialect, store.Config{})), middleware.Config{}))
	broker := must(adapters.Open(ctx, adapters.Config{URL: "memory://"}, memory.Driver()))
	msgs, _ := orders(200)
	check(broker.Publisher().Publish(topic, msgs...))

	var runs atomic.Int32
	router := must(message.NewRouter(message.RouterConfig{}, nil))
	guard.Install(router)
	router.AddConsumerHandler("deduct", topic, broker.Subscriber("stock"), func(msg *message.Message) error {
		switch culprit := id(msg) == "A-50"; {
		case culprit && args[1] == "exit":
			os.Exit(3)
		case culprit && args[1] == "overflow":
			debug.SetMaxStack(1 << 20)
			return fmt.Errorf("the stack held %d frames", overflow(0))
		case args[1] == strconv.Itoa(int(runs.Add(1))):
			check(syscall.Kill(os.Getpid(), syscall.SIGKILL))
			select {}
		}
		_, err := must(store.Tx(msg.Context())).Exec(fmt.Sprintf("INSERT INTO ledger VALUES ('%s')", id(msg)))
		return err
	})
	go func() { check(router.Run(ctx)) }()
	<-router.Running()
	for settled := 0; settled < len(msgs); time.Sleep(20 * time.Millisecond) {
		check(db.QueryRow("SELECT (SELECT count(*) FROM ledger) + (SELECT count(*) FROM dead_letter)").Scan(&settled))
	}
	return router.Close()
}

func TestAMessageThatEndsTheProcessIsParked(t *testing.T) {
	t.Parallel()
	for how, kinds := range map[string][]string{"exit": {testdb.MySQL}, "overflow": {testdb.Postgres}} {
		t.Run(how, func(t *testing.T) {
			t.Parallel()
			testdb.Each(t, func(t *testing.T, db *testdb.DB) {
				r := newRig(t, db, middleware.Config{})
				for start := 1; start <= 6; start++ {
					log, err := testchild.Run(t, "dying consumer", db.URL, how)
					require.Error(t, err, "start %d", start)
					if start == 5 {
						assert.Regexp(t, "an earlier process ended while it handled this message.*bizId=A-50", log)
					}
				}
				log, err := testchild.Run(t, "dying consumer", db.URL, how)
				require.NoError(t, err, log)

				_, ledger := orders(200)
				delete(ledger, "A-50")
				assert.Equal(t, ledger, r.Ledger())
				letters := r.deadLetters()
				require.Len(t, letters, 1)
				assert.Equal(t, []string{"A-50", "crashed"}, []string{letters[0].Key.BizID, letters[0].Reason})
				assert.Zero(t, db.Count("process_run"), "the next process need not be careful")
			}, kinds...)
		})
	}
}

func TestOrdinaryKillsParkNothing(t *testing.T) {
	t.Parallel()
	db := testdb.New(t, testdb.Postgres)
	r := newRig(t, db, middleware.Config{})
	for range 10 {
		_, err := testchild.Run(t, "dying consumer", db.URL, "15")
		require.EqualError(t, err, "signal: killed")
	}
	require.Positive(t, db.Count("process_run WHERE length(running) > 0"), "the later processes were careful")
	log, err := testchild.Run(t, "dying consumer", db.URL, "never")
	require.NoError(t, err, log)
	_, ledger := orders(200)
	assert.Equal(t, ledger, r.Ledger())
	assert.Empty(t, r.deadLetters())
}
