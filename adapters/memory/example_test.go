package memory_test

import (
	"context"
	"fmt"
	"log"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/adapters/memory"
)

func Example() {
	ctx := context.Background()
	broker, err := adapters.Open(ctx, adapters.Config{URL: "memory://"}, memory.Driver())
	if err != nil {
		log.Fatal(err)
	}
	if err := broker.Publisher().Publish("orders", message.NewMessage("A-1", []byte("tea"))); err != nil {
		log.Fatal(err)
	}

	for _, group := range []string{"stock", "billing"} {
		messages, err := broker.Subscriber(group).Subscribe(ctx, "orders")
		if err != nil {
			log.Fatal(err)
		}
		msg := <-messages
		fmt.Println(group, "got", msg.UUID)
		msg.Ack()
	}

	if err := broker.Close(); err != nil {
		log.Fatal(err)
	}
	// Output:
	// stock got A-1
	// billing got A-1
}
