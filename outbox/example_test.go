package outbox_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/outbox"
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
	ctx, stop := context.WithCancel(context.Background())
	dir := must(os.MkdirTemp("", "example"))
	defer os.RemoveAll(dir)
	db := must(sqlite.Open(filepath.Join(dir, "shop.db")))
	defer db.Close()
	box := must(outbox.New(must(store.New(ctx, db, sqlite.Dialect(), store.Config{})), outbox.Config{}))

	// The message commits or rolls back with the rest of the transaction.
	tx := must(db.BeginTx(ctx, nil))
	msg := message.NewMessage("", []byte(`{"sku": "tea"}`))
	msg.Metadata.Set(oncemill.MetadataBizID, "A-1")
	check(box.Publisher(tx).Publish("orders", msg))
	check(tx.Commit())

	broker := gochannel.NewGoChannel(gochannel.Config{}, nil)
	orders := must(broker.Subscribe(ctx, "orders"))
	go func() {
		fmt.Println((<-orders).Metadata)
		stop()
	}()
	check(must(outbox.NewRelay(box, broker, outbox.RelayConfig{})).Run(ctx))
	// Output: map[bizId:A-1 bizType:orders key:A-1]
}
