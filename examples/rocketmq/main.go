// Command rocketmq shows RocketMQ's two typical repeats, and the guard absorbing them.
//
// A producer that gets no answer sends again, and the broker stores both
// copies under different ids. A consumer that fails after its commit has the
// message come back through the group's retry topic.
package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/adapters/rocketmq"
	"github.com/oncemill/oncemill/internal/ops/dburl"
	"github.com/oncemill/oncemill/middleware"
	"github.com/oncemill/oncemill/store"
)

const (
	orders  = 3
	resent  = "order-1"
	retried = "order-2"
)

var sends = []string{"order-1", resent, "order-2", "order-3"}

func main() {
	brokerURL := flag.String("broker", "", "the name server's URL (default $ONCEMILL_BROKER_URL, else the compose stack's)")
	dbURL := flag.String("db", "", "the database's URL (default $ONCEMILL_DATABASE_URL, else the compose stack's MySQL)")
	flag.Parse()
	err := run(
		cmp.Or(*brokerURL, os.Getenv("ONCEMILL_BROKER_URL"), "rocketmq://127.0.0.1:9876"),
		cmp.Or(*dbURL, os.Getenv("ONCEMILL_DATABASE_URL"), "mysql://oncemill:oncemill@127.0.0.1:3306/oncemill"),
	)
	if err != nil {
		fmt.Fprintln(os.Stderr, "rocketmq:", err)
		os.Exit(1)
	}
}

func run(brokerURL, dbURL string) error {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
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
	// No unique index, so a doubled order would show.
	if _, err := db.ExecContext(ctx, `CREATE TABLE IF NOT EXISTS rocketmq_example_ledger (topic VARCHAR(64), biz_id VARCHAR(64))`); err != nil {
		return err
	}

	// In concurrent mode, the broker runs the retries.
	broker, err := adapters.Open(ctx, adapters.Config{URL: brokerURL, Options: map[string]string{"consume": "concurrent"}}, rocketmq.Driver())
	if err != nil {
		return err
	}
	defer broker.Close()
	topic := "orders-" + rand.Text()[:8]
	for _, id := range sends {
		// Each send is a new message. Only the bizId says that two are the same order.
		msg := message.NewMessage(watermill.NewUUID(), []byte(`{"sku": "tea", "qty": 1}`))
		msg.Metadata.Set(oncemill.MetadataBizID, id)
		if err := broker.Publisher().Publish(topic, msg); err != nil {
			return err
		}
	}
	fmt.Printf("sent %d orders, and %s a second time\n", orders, resent)

	// The handler writes through the guard's transaction, and knows nothing of repeats.
	err = consume(ctx, st, broker, topic, func(msg *message.Message) error {
		tx, err := store.Tx(msg.Context())
		if err != nil {
			return err
		}
		_, err = tx.ExecContext(msg.Context(), dburl.Rebind(dbName, `INSERT INTO rocketmq_example_ledger VALUES (?, ?)`),
			topic, msg.Metadata.Get(oncemill.MetadataBizID))
		return err
	})
	if err != nil {
		return err
	}

	var rows, distinct int
	audit := dburl.Rebind(dbName, `SELECT COUNT(*), COUNT(DISTINCT biz_id) FROM rocketmq_example_ledger WHERE topic = ?`)
	if err := db.QueryRowContext(ctx, audit, topic).Scan(&rows, &distinct); err != nil {
		return err
	}
	fmt.Printf("the ledger has %d rows for %d distinct orders\n", rows, distinct)
	if rows != orders || distinct != orders {
		return errors.New("an order was lost or doubled")
	}
	return nil
}

// consume runs a guarded handler until every send has been acked. It fails one
// order once, after the guard has committed it.
func consume(ctx context.Context, st *store.Store, broker *adapters.Broker, topic string, handler message.NoPublishHandlerFunc) error {
	guard, err := middleware.NewGuard(st, middleware.Config{})
	if err != nil {
		return err
	}
	router, err := message.NewRouter(message.RouterConfig{}, watermill.NopLogger{})
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()

	var acked atomic.Int64
	router.AddMiddleware(func(next message.HandlerFunc) message.HandlerFunc {
		return func(msg *message.Message) ([]*message.Message, error) {
			if _, err := next(msg); err != nil {
				return nil, err
			}
			if delivery, _ := oncemill.DeliveryFrom(msg.Context()); msg.Metadata.Get(oncemill.MetadataBizID) == retried {
				if delivery.Count == 1 {
					fmt.Println(retried, "failed after its commit")
					return nil, errors.New("failed after the commit")
				}
				fmt.Printf("%s came back through the retry topic, as delivery %d\n", retried, delivery.Count)
			}
			if acked.Add(1) == int64(len(sends)) {
				stop()
			}
			return nil, nil
		}
	}, guard.Middleware)
	router.AddConsumerHandler("book-order", topic, broker.Subscriber("booking"), handler)

	if err := router.Run(ctx); err != nil {
		return err
	}
	if got := acked.Load(); got < int64(len(sends)) {
		return fmt.Errorf("only %d of %d messages were acked in time", got, len(sends))
	}
	return nil
}
