package adapters_test

import (
	"context"
	"fmt"
	"log"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/adapters/memory"
)

func Example() {
	ctx := context.Background()
	broker, err := adapters.Open(ctx, adapters.Config{URL: "memory://"}, memory.Driver())
	if err != nil {
		log.Fatal(err)
	}
	if err := broker.Declare(ctx, "orders", "stock"); err != nil {
		log.Fatal(err)
	}

	for _, event := range []string{"placed", "paid"} {
		msg := message.NewMessage(event, nil)
		msg.Metadata.Set(oncemill.MetadataKey, "order-1")
		if err := broker.Publisher().Publish("orders", msg); err != nil {
			log.Fatal(err)
		}
	}

	messages, err := broker.Subscriber("stock").Subscribe(ctx, "orders")
	if err != nil {
		log.Fatal(err)
	}
	// The nacked message comes back before the next one of its key.
	(<-messages).Nack()
	for range 2 {
		msg := <-messages
		delivery, _ := oncemill.DeliveryFrom(msg.Context())
		fmt.Println(msg.UUID, "delivery", delivery.Count)
		msg.Ack()
	}

	if err := broker.Close(); err != nil {
		log.Fatal(err)
	}
	// Output:
	// placed delivery 2
	// paid delivery 1
}

func ExampleLoadConfig() {
	cfg, err := adapters.LoadConfig("testdata/oncemill.yaml")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(cfg.MaxInFlight, cfg.NackDelay)
	// Output: 1024 250ms
}
