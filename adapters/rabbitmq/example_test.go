package rabbitmq_test

import (
	"context"
	"fmt"
	"log"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/adapters/rabbitmq"
)

func Example() {
	ctx := context.Background()
	broker, err := adapters.Open(ctx, adapters.Config{URL: "amqp://oncemill:oncemill@localhost/"}, rabbitmq.Driver())
	if err != nil {
		log.Fatal(err)
	}
	defer broker.Close()

	// Without a group, RabbitMQ has nowhere to keep the message.
	if err := broker.Declare(ctx, "orders", "stock"); err != nil {
		log.Print(err)
		return
	}
	if err := broker.Publisher().Publish("orders", message.NewMessage("A-1", []byte("tea"))); err != nil {
		log.Print(err)
	}
}

func ExampleDriver() {
	_, err := adapters.Open(context.Background(), adapters.Config{URL: "amqp://localhost/?heartbaet=5s"}, rabbitmq.Driver())
	fmt.Println(err)
	// Output: adapters: amqp has no setting "heartbaet"; did you mean heartbeat?
}

func ExampleWithConfig() {
	// A full queue refuses new messages, which then wait in the outbox.
	bounded := rabbitmq.WithConfig(func(_ string, cfg *amqp.Config) {
		cfg.Queue.Arguments["x-max-length"] = 1_000_000
		cfg.Queue.Arguments["x-overflow"] = "reject-publish"
	})
	broker, err := adapters.Open(context.Background(), adapters.Config{URL: "amqp://localhost/"}, rabbitmq.Driver(bounded))
	if err != nil {
		log.Fatal(err)
	}
	defer broker.Close()
}
