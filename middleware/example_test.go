package middleware_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/middleware"
	"github.com/oncemill/oncemill/store"
	"github.com/oncemill/oncemill/store/sqlite"
)

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func Example() {
	ctx := context.Background()
	dir := must(os.MkdirTemp("", "example"))
	defer os.RemoveAll(dir)
	db := must(sqlite.Open(filepath.Join(dir, "shop.db")))
	defer db.Close()
	must(db.Exec("CREATE TABLE stock AS SELECT 10 AS qty"))
	st := must(store.New(ctx, db, sqlite.Dialect(), store.Config{Logger: slog.New(slog.DiscardHandler)}))
	broker := gochannel.NewGoChannel(gochannel.Config{BlockPublishUntilSubscriberAck: true}, nil)

	router := must(message.NewRouter(message.RouterConfig{}, nil))
	router.AddMiddleware(must(middleware.NewGuard(st, middleware.Config{})).Stack)
	router.AddConsumerHandler("deduct-stock", "orders", broker, func(msg *message.Message) error {
		tx, err := store.Tx(msg.Context())
		if err != nil {
			return err
		}
		_, err = tx.ExecContext(msg.Context(), "UPDATE stock SET qty = qty - 1")
		return err
	})
	go func() { check(router.Run(ctx)) }()
	defer router.Close()
	<-router.Running()

	for _, bizID := range []string{"A-1", "A-1", "A-2"} {
		msg := message.NewMessage(watermill.NewUUID(), nil)
		msg.Metadata.Set(oncemill.MetadataBizID, bizID)
		check(broker.Publish("orders", msg))
	}
	var qty int
	check(db.QueryRow("SELECT qty FROM stock").Scan(&qty))
	fmt.Println(qty)
	// Output: 8
}

func ExampleFromJSON() {
	extract := middleware.FromJSON("order", "id")
	fmt.Println(extract(message.NewMessage("", []byte(`{"order": {"id": 9007199254740993}}`))))
	// Output: 9007199254740993 <nil>
}
