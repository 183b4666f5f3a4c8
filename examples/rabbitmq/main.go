// Command rabbitmq shows RabbitMQ's typical repeat, and the guard absorbing it.
//
// When a consumer's channel closes, RabbitMQ delivers again all that it had not
// acked, even if the consumer's database has committed the work.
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
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/adapters/rabbitmq"
	"github.com/oncemill/oncemill/internal/ops/dburl"
	"github.com/oncemill/oncemill/middleware"
	"github.com/oncemill/oncemill/store"
)

const (
	orders = 5
	group  = "booking"
)

func main() {
	brokerURL := flag.String("broker", "", "RabbitMQ's URL (default $ONCEMILL_BROKER_URL, else the compose stack's)")
	dbURL := flag.String("db", "", "the database's URL (default $ONCEMILL_DATABASE_URL, else the compose stack's PostgreSQL)")
	flag.Parse()
	err := run(
		cmp.Or(*brokerURL, os.Getenv("ONCEMILL_BROKER_URL"), "amqp://oncemill:oncemill@127.0.0.1:5672/"),
		cmp.Or(*dbURL, os.Getenv("ONCEMILL_DATABASE_URL"), "postgres://oncemill:oncemill@127.0.0.1:5432/oncemill"),
	)
	if err != nil {
		fmt.Fprintln(os.Stderr, "rabbitmq:", err)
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
	if _, err := db.ExecContext(ctx, `CREATE TABLE IF NOT EXISTS rabbitmq_example_ledger (topic VARCHAR(64), biz_id VARCHAR(64))`); err != nil {
		return err
	}

	// Each run has a topic of its own, which the broker removes once it is idle.
	temporary := rabbitmq.WithConfig(func(_ string, cfg *amqp.Config) {
		cfg.Exchange.AutoDeleted = true
		cfg.Queue.Arguments["x-expires"] = (5 * time.Minute).Milliseconds()
	})
	broker, err := adapters.Open(ctx, adapters.Config{URL: brokerURL}, rabbitmq.Driver(temporary))
	if err != nil {
		return err
	}
	defer broker.Close()

	// The group's queue must exist first: RabbitMQ keeps nothing for later.
	topic := "orders-" + rand.Text()[:8]
	if err := broker.Declare(ctx, topic, group); err != nil {
		return err
	}
	for n := range orders {
		msg := message.NewMessage(watermill.NewUUID(), []byte(`{"sku": "tea", "qty": 1}`))
		msg.Metadata.Set(oncemill.MetadataBizID, fmt.Sprint("order-", n))
		if err := broker.Publisher().Publish(topic, msg); err != nil {
			return err
		}
	}

	// The handler writes through the guard's transaction, and knows nothing of repeats.
	book := func(msg *message.Message) error {
		tx, err := store.Tx(msg.Context())
		if err != nil {
			return err
		}
		_, err = tx.ExecContext(msg.Context(), dburl.Rebind(dbName, `INSERT INTO rabbitmq_example_ledger VALUES (?, ?)`),
			topic, msg.Metadata.Get(oncemill.MetadataBizID))
		return err
	}

	if _, err := consume(ctx, st, broker, topic, book, true); err != nil {
		return err
	}
	fmt.Printf("the first consumer applied %d orders, and lost its channel before any ack\n", orders)
	redelivered, err := consume(ctx, st, broker, topic, book, false)
	if err != nil {
		return err
	}
	fmt.Printf("RabbitMQ delivered %d of them again, to the second consumer\n", redelivered)

	var rows, distinct int
	audit := dburl.Rebind(dbName, `SELECT COUNT(*), COUNT(DISTINCT biz_id) FROM rabbitmq_example_ledger WHERE topic = ?`)
	if err := db.QueryRowContext(ctx, audit, topic).Scan(&rows, &distinct); err != nil {
		return err
	}
	fmt.Printf("the ledger has %d rows for %d distinct orders\n", rows, distinct)
	switch {
	case rows != orders || distinct != orders:
		return errors.New("an order was lost or doubled")
	case redelivered != orders:
		return errors.New("the repeats did not happen")
	}
	return nil
}

// consume runs a guarded handler until every order has passed the guard, and
// counts the redeliveries. With crash it acks none, like a process that dies
// just after its commits.
func consume(ctx context.Context, st *store.Store, broker *adapters.Broker, topic string, handler message.NoPublishHandlerFunc, crash bool) (int64, error) {
	guard, err := middleware.NewGuard(st, middleware.Config{})
	if err != nil {
		return 0, err
	}
	router, err := message.NewRouter(message.RouterConfig{}, watermill.NopLogger{})
	if err != nil {
		return 0, err
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()

	var passed, redelivered atomic.Int64
	watch := func(next message.HandlerFunc) message.HandlerFunc {
		return func(msg *message.Message) ([]*message.Message, error) {
			if _, err := next(msg); err != nil {
				return nil, err
			}
			if delivery, _ := oncemill.DeliveryFrom(msg.Context()); delivery.Count > 1 {
				redelivered.Add(1)
			}
			if passed.Add(1) == orders {
				stop()
			}
			if crash {
				<-ctx.Done()
				return nil, errors.New("stopped before the ack")
			}
			return nil, nil
		}
	}
	router.AddMiddleware(watch, guard.Middleware)
	router.AddConsumerHandler("book-"+topic, topic, broker.Subscriber(group), handler)

	if err := router.Run(ctx); err != nil {
		return 0, err
	}
	if got := passed.Load(); got != orders {
		return 0, fmt.Errorf("a consumer got %d messages, want %d", got, orders)
	}
	return redelivered.Load(), nil
}
