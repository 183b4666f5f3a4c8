package rocketmq_test

import (
	"bufio"
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"sync"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/rlog"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/adapters/rocketmq"
	"github.com/oncemill/oncemill/internal/ops/dburl"
	"github.com/oncemill/oncemill/internal/testkit/adaptertest"
	"github.com/oncemill/oncemill/store"
)

const roleVariable = "ONCEMILL_ROCKETMQ_TEST_CHILD"

// roles are what the test binary can be when a test needs a process to kill.
var roles = map[string]func(args []string) error{
	"consumer":       consumeAllButFive,
	"stock-consumer": consumeWithTheStockClient,
	"producer":       produceAndHang,
}

func TestMain(m *testing.M) {
	if role := os.Getenv(roleVariable); role != "" {
		go func() {
			if err := roles[role](os.Args[1:]); err != nil {
				log.Fatal(err)
			}
		}()
		// Standard input closes when the test ends, however it ends.
		_, _ = io.Copy(io.Discard, os.Stdin)
		return
	}
	// The seed is fixed unless -rapid.seed is given.
	if err := flag.Set("rapid.seed", "1"); err != nil {
		log.Fatal(err)
	}
	// The tests mostly wait for the broker's timers, so more can run at once than there are cores.
	if err := flag.Set("test.parallel", "8"); err != nil {
		log.Fatal(err)
	}
	m.Run()
}

// startChild returns the first line that the child prints, and a function that sends it SIGKILL.
func startChild(t *testing.T, role string, args ...string) (line string, kill func()) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), os.Args[0], args...) //nolint:gosec // The test binary itself.
	cmd.Env = append(os.Environ(), roleVariable+"="+role)
	if role != "stock-consumer" {
		// The child is killed, so a race must end it to be noticed. The stock consumer's races are not ours.
		cmd.Env = append(cmd.Env, "GORACE=halt_on_error=1")
	}
	cmd.Stderr = os.Stderr
	_, err := cmd.StdinPipe()
	require.NoError(t, err)
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	kill = sync.OnceFunc(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	t.Cleanup(kill)

	lines := make(chan string, 1)
	go func() {
		scanner := bufio.NewScanner(stdout)
		scanner.Scan()
		lines <- scanner.Text()
	}()
	line = adaptertest.Await(t, lines, "the child")
	require.NotEmpty(t, line, "the child exited")
	return line, kill
}

func childConfig(url string) adapters.Config {
	return adaptertest.Target{URL: url}.Config()
}

// consumeAllButFive takes 51 messages, and acks all but the one with UUID 5.
func consumeAllButFive(args []string) error {
	url, topic := args[0], args[1]
	broker, err := adapters.Open(context.Background(), childConfig(url), rocketmq.Driver())
	if err != nil {
		return err
	}
	messages, err := broker.Subscriber(group).Subscribe(context.Background(), topic)
	if err != nil {
		return err
	}
	for range 51 {
		if msg := <-messages; msg.UUID != "5" {
			msg.Ack()
		}
	}
	fmt.Println("holding 5")
	return nil
}

// consumeWithTheStockClient is a child because that consumer cannot be shut down cleanly.
func consumeWithTheStockClient(args []string) error {
	nameServer, topic := args[0], args[1]
	rlog.SetLogLevel("fatal")
	stock, err := consumer.NewPushConsumer(
		consumer.WithNsResolver(primitive.NewPassthroughResolver([]string{nameServer})),
		consumer.WithGroupName(groupName(topic)), consumer.WithConsumeFromWhere(consumer.ConsumeFromFirstOffset))
	if err != nil {
		return err
	}
	err = stock.Subscribe(topic, consumer.MessageSelector{Type: consumer.TAG, Expression: "paid"},
		func(_ context.Context, msgs ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
			m := msgs[0]
			fmt.Printf("%s bizId=%s keys=%s sharding=%s\n", m.Body, m.GetProperty("bizId"), m.GetKeys(), m.GetShardingKey())
			return consumer.ConsumeSuccess, nil
		})
	if err != nil {
		return err
	}
	return stock.Start()
}

// produceAndHang publishes a message named after the moment at which it then hangs.
func produceAndHang(args []string) error {
	url, dbURL, topic, moment := args[0], args[1], args[2], args[3]
	ctx := context.Background()
	db, dialect, err := dburl.Open(dbURL)
	if err != nil {
		return err
	}
	st, err := store.New(ctx, db, dialect, store.Config{})
	if err != nil {
		return err
	}
	hangIf := func(now string) {
		if now == moment {
			fmt.Println(moment)
			select {}
		}
	}
	ledger := hookedLedger{Ledger: st, once: func(ctx context.Context, key oncemill.Key, fn func(context.Context) error) (bool, error) {
		hangIf("before-begin")
		applied, err := st.Once(ctx, key, fn)
		if err == nil {
			hangIf("after-commit")
		}
		return applied, err
	}}
	producer, err := rocketmq.OpenTxProducer(ctx, childConfig(url), topic, ledger)
	if err != nil {
		return err
	}
	return producer.Publish(ctx, topic, adaptertest.Keyed(moment, "k"), func(ctx context.Context) error {
		tx, err := store.Tx(ctx)
		if err != nil {
			return err
		}
		kind, _ := dburl.Name(dbURL)
		if _, err := tx.ExecContext(ctx, dburl.Rebind(kind, "INSERT INTO ledger (entry) VALUES (?)"), []byte(moment)); err != nil {
			return err
		}
		hangIf("before-commit")
		return nil
	})
}
