package lease_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill/middleware/lease"
	"github.com/oncemill/oncemill/store"
	"github.com/oncemill/oncemill/store/sqlite"
)

func Example() {
	dir := must(os.MkdirTemp("", "example"))
	defer os.RemoveAll(dir)
	db := must(sqlite.Open(filepath.Join(dir, "shop.db")))
	defer db.Close()
	st := must(store.New(context.Background(), db, sqlite.Dialect(), store.Config{}))

	// In a router the consumer is the handler's name, and the zero Config will do.
	guard := must(lease.NewGuard(lease.SQL(st), lease.Config{Consumers: map[string]string{"": "sms"}}))
	handler := guard.Middleware(func(msg *message.Message) ([]*message.Message, error) {
		l, _ := lease.From(msg.Context())
		fmt.Printf("send %q with idempotency key %.8s...\n", msg.Payload, l.Key)
		return nil, nil
	})

	for range 3 {
		must(handler(message.NewMessage("1", []byte("Your order has shipped"))))
	}
	// Output: send "Your order has shipped" with idempotency key 01d8514b...
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
