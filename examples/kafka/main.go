// Command kafka shows Kafka's typical repeat, and the guard absorbing it.
//
// A group's progress in a partition is one offset. When a consumer stops with
// one message unacked, the next consumer gets that message and all after it,
// even those that were done.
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
	"github.com/oncemill/oncemill/adapters/kafka"
	"github.com/oncemill/oncemill/internal/ops/dburl"
	"github.com/oncemill/oncemill/middleware"
	"github.com/oncemill/oncemill/store"
)

const (
	orders = 10
	// unacked is the offset whose ack the first consumer never sends.
	unacked = 3
)

func main() {
	brokerURL := flag.String("broker", "", "Kafka's URL (default $ONCEMILL_BROKER_URL, else the compose stack's)")
	dbURL := flag.String("db", "", "the database's URL (default $ONCEMILL_DATABASE_URL, else the compose stack's PostgreSQL)")
	flag.Parse()
	err := run(
		cmp.Or(*brokerURL, os.Getenv("ONCEMILL_BROKER_URL"), "kafka://127.0.0.1:9092"),
		cmp.Or(*dbURL, os.Getenv("ONCEMILL_DATABASE_URL"), "postgres://oncemill:oncemill@127.0.0.1:5432/oncemill"),
	)
	if err != nil {
		fmt.Fprintln(os.Stderr, "kafka:", err)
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
	if _, err := db.ExecContext(ctx, `CREATE TABLE IF NOT EXISTS kafka_example_ledger (topic VARCHAR(64), biz_id VARCHAR(64))`); err != nil {
		return err
	}

	broker, err := adapters.Open(ctx, adapters.Config{URL: brokerURL, Options: map[string]string{"partitions": "1"}}, kafka.Driver())
	if err != nil {
		return err
	}
	defer broker.Close()
	topic := "orders-" + rand.Text()[:8]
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
		_, err = tx.ExecContext(msg.Context(), dburl.Rebind(dbName, `INSERT INTO kafka_example_ledger VALUES (?, ?)`),
			topic, msg.Metadata.Get(oncemill.MetadataBizID))
		return err
	}

	if err := consume(ctx, st, broker, topic, book, orders, unacked); err != nil {
		return err
	}
	fmt.Printf("the first consumer applied all %d orders, and stopped before it acked offset %d\n", orders, unacked)
	if err := consume(ctx, st, broker, topic, book, orders-unacked, -1); err != nil {
		return err
	}
	fmt.Printf("the second consumer got the last %d again\n", orders-unacked)

	var rows, distinct int
	audit := dburl.Rebind(dbName, `SELECT COUNT(*), COUNT(DISTINCT biz_id) FROM kafka_example_ledger WHERE topic = ?`)
	if err := db.QueryRowContext(ctx, audit, topic).Scan(&rows, &distinct); err != nil {
		return err
	}
	fmt.Printf("the ledger has %d rows for %d distinct orders\n", rows, distinct)
	if rows != orders || distinct != orders {
		return errors.New("an order was lost or doubled")
	}
	return nil
}

// consume runs a guarded handler until want messages have passed the guard. It
// withholds the ack of the offset hold, as a crash just after the commit would.
func consume(ctx context.Context, st *store.Store, broker *adapters.Broker, topic string, handler message.NoPublishHandlerFunc, want int, hold int64) error {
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

	var passed atomic.Int64
	router.AddMiddleware(func(next message.HandlerFunc) message.HandlerFunc {
		return func(msg *message.Message) ([]*message.Message, error) {
			if _, err := next(msg); err != nil {
				return nil, err
			}
			if passed.Add(1) == int64(want) {
				stop()
			}
			if delivery, _ := oncemill.DeliveryFrom(msg.Context()); delivery.Offset == hold {
				<-ctx.Done()
				return nil, errors.New("stopped before the ack")
			}
			return nil, nil
		}
	}, guard.Middleware)
	router.AddConsumerHandler("book-order", topic, broker.Subscriber("booking-"+topic), handler)

	if err := router.Run(ctx); err != nil {
		return err
	}
	if got := passed.Load(); got != int64(want) {
		return fmt.Errorf("a consumer got %d messages, want %d", got, want)
	}
	return nil
}
