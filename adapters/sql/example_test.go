package sql_test

import (
	"context"
	"fmt"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/adapters/sql"
)

// This needs the postgres profile of the compose files.
func Example() {
	ctx := context.Background()
	broker, err := adapters.Open(ctx, adapters.Config{
		URL: "postgres://oncemill:oncemill@127.0.0.1:5432/oncemill?poll_interval=50ms",
	}, sql.Driver())
	if err != nil {
		panic(err)
	}
	defer broker.Close()

	if err := broker.Publisher().Publish("orders", message.NewMessage("A-1", []byte("two teas"))); err != nil {
		panic(err)
	}
	messages, err := broker.Subscriber("stock").Subscribe(ctx, "orders")
	if err != nil {
		panic(err)
	}
	msg := <-messages
	fmt.Println(msg.UUID, string(msg.Payload))
	msg.Ack()
}
