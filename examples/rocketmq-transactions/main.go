// Command rocketmq-transactions places orders with transactional messages, and
// shows that each message follows its database transaction, even when the
// producer stops before it can tell the broker.
package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"os"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/adapters/rocketmq"
	"github.com/oncemill/oncemill/internal/ops/dburl"
	"github.com/oncemill/oncemill/store"
)

var errSoldOut = errors.New("sold out")

func main() {
	brokerURL := flag.String("broker", "", "the name server's URL (default $ONCEMILL_BROKER_URL, else the compose stack's)")
	dbURL := flag.String("db", "", "the database's URL (default $ONCEMILL_DATABASE_URL, else the compose stack's MySQL)")
	flag.Parse()
	err := run(os.Stdout,
		cmp.Or(*brokerURL, os.Getenv("ONCEMILL_BROKER_URL"), "rocketmq://127.0.0.1:9876"),
		cmp.Or(*dbURL, os.Getenv("ONCEMILL_DATABASE_URL"), "mysql://oncemill:oncemill@127.0.0.1:3306/oncemill"),
	)
	if err != nil {
		fmt.Fprintln(os.Stderr, "rocketmq-transactions:", err)
		os.Exit(1)
	}
}

func run(out io.Writer, brokerURL, dbURL string) error {
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	defer cancel()

	db, dialect, err := dburl.Open(dbURL)
	if err != nil {
		return err
	}
	defer db.Close()
	dbName, _ := dburl.Name(dbURL) // Open has accepted the URL.
	st, err := store.New(ctx, db, dialect, store.Config{})
	if err != nil {
		return err
	}
	if _, err := db.ExecContext(ctx, `CREATE TABLE IF NOT EXISTS rocketmq_example_orders (topic VARCHAR(64), biz_id VARCHAR(64))`); err != nil {
		return err
	}
	cfg := adapters.Config{URL: brokerURL}
	topic := "orders-" + rand.Text()[:8]
	group := "checkout-" + topic

	// place writes an order and sends its message, both or neither.
	place := func(producer *rocketmq.TxProducer, id string, outcome error) error {
		msg := message.NewMessage(watermill.NewUUID(), []byte(`{"sku": "tea", "qty": 1}`))
		msg.Metadata.Set(oncemill.MetadataBizID, id)
		return producer.Publish(ctx, topic, msg, func(ctx context.Context) error {
			tx, err := store.Tx(ctx)
			if err != nil {
				return err
			}
			_, err = tx.ExecContext(ctx, dburl.Rebind(dbName, `INSERT INTO rocketmq_example_orders VALUES (?, ?)`), topic, id)
			return cmp.Or(err, outcome)
		})
	}

	doomed, err := rocketmq.OpenTxProducer(ctx, cfg, group, stopAfterCommit{st})
	if err != nil {
		return err
	}
	var placing sync.WaitGroup
	placing.Go(func() { err = place(doomed, "order-1", nil) })
	placing.Wait()
	if err := errors.Join(err, doomed.Close()); err != nil {
		return err
	}
	fmt.Fprintln(out, "order-1 committed, and its producer stopped before it told the broker")

	// Any producer in the group answers the broker's check-back about order-1.
	producer, err := rocketmq.OpenTxProducer(ctx, cfg, group, st)
	if err != nil {
		return err
	}
	defer producer.Close()
	if err := place(producer, "order-2", errSoldOut); !errors.Is(err, errSoldOut) {
		return errors.Join(errors.New("order-2 did not fail as sold out"), err)
	}
	fmt.Fprintln(out, "order-2 rolled back")
	if err := place(producer, "order-3", nil); err != nil {
		return err
	}
	fmt.Fprintln(out, "order-3 committed")

	var rows int
	count := dburl.Rebind(dbName, `SELECT COUNT(*) FROM rocketmq_example_orders WHERE topic = ?`)
	if err := db.QueryRowContext(ctx, count, topic).Scan(&rows); err != nil {
		return err
	}
	delivered, err := receive(ctx, cfg, topic, rows)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "the database has %d orders, and the consumer got %v\n", rows, delivered)
	if !slices.Equal(delivered, []string{"order-1", "order-3"}) {
		return errors.New("a message did not follow its transaction")
	}
	return nil
}

// stopAfterCommit ends the calling goroutine just after its commit, as a crash would.
type stopAfterCommit struct{ *store.Store }

func (s stopAfterCommit) Once(ctx context.Context, key oncemill.Key, fn func(context.Context) error) (bool, error) {
	applied, err := s.Store.Once(ctx, key, fn)
	if applied {
		runtime.Goexit()
	}
	return applied, err
}

// receive returns the first n distinct orders in topic, sorted, or fewer if ctx ends.
func receive(ctx context.Context, cfg adapters.Config, topic string, n int) ([]string, error) {
	broker, err := adapters.Open(ctx, cfg, rocketmq.Driver())
	if err != nil {
		return nil, err
	}
	defer broker.Close()
	messages, err := broker.Subscriber("shipping").Subscribe(ctx, topic)
	if err != nil {
		return nil, err
	}
	seen := map[string]bool{}
	for msg := range messages {
		msg.Ack()
		if seen[msg.Metadata.Get(oncemill.MetadataBizID)] = true; len(seen) == n {
			break
		}
	}
	return slices.Sorted(maps.Keys(seen)), nil
}
