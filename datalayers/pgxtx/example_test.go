package pgxtx_test

import (
	"context"
	"log"
	"os"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/oncemill/oncemill/datalayers/pgxtx"
	"github.com/oncemill/oncemill/outbox"
	"github.com/oncemill/oncemill/store"
)

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}

func Example() {
	ctx := context.Background()
	pool := must(pgxpool.New(ctx, os.Getenv("ONCEMILL_DATABASE_URL")))
	defer pool.Close()
	box := must(outbox.New(must(pgxtx.NewStore(ctx, pool, store.Config{})), outbox.Config{}))

	err := pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		return pgxtx.Publisher(box, tx).Publish("orders", message.NewMessage("A-1", []byte("tea")))
	})
	log.Print(err)
}

func ExampleFrom() {
	var _ message.NoPublishHandlerFunc = func(msg *message.Message) error {
		tx, err := pgxtx.From(msg.Context())
		if err != nil {
			return err
		}
		_, err = tx.Exec(msg.Context(), "UPDATE stock SET qty = qty - 1 WHERE sku = $1", string(msg.Payload))
		return err
	}
}
