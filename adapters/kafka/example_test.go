package kafka_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/adapters/kafka"
)

func Example() {
	ctx := context.Background()
	broker, err := adapters.Open(ctx, adapters.Config{URL: "kafka://127.0.0.1:9092?partitions=12"}, kafka.Driver())
	if err != nil {
		log.Print(err)
		return
	}
	defer broker.Close()

	msg := message.NewMessage("5f0c", []byte(`{"sku": "tea"}`))
	msg.Metadata.Set(oncemill.MetadataKey, "customer-7")
	if err := broker.Publisher().Publish("orders", msg); err != nil {
		log.Print(err)
		return
	}

	messages, err := broker.Subscriber("billing").Subscribe(ctx, "orders")
	if err != nil {
		log.Print(err)
		return
	}
	got := <-messages
	fmt.Println(string(got.Payload))
	got.Ack()
}

// A mistake in the URL is reported before any connection is made.
func ExampleDriver() {
	cfg := adapters.Config{URL: "kafka://app:secret@127.0.0.1:9092?sasl_mechanism=md5"}
	_, err := adapters.Open(context.Background(), cfg, kafka.Driver())
	fmt.Println(err)
	// Output: adapters: open kafka://127.0.0.1:9092: option sasl_mechanism: want one of scram-sha-512, scram-sha-256, plain
}

func ExampleWithSaramaConfig() {
	driver := kafka.Driver(kafka.WithSaramaConfig(func(sc *sarama.Config) {
		sc.ClientID = "billing"
		sc.Producer.Compression = sarama.CompressionZSTD
	}))
	broker, err := adapters.Open(context.Background(), adapters.Config{URL: "kafka://127.0.0.1:9092"}, driver)
	if err != nil {
		log.Print(err)
		return
	}
	defer broker.Close()
}

func ExampleProcess() {
	err := kafka.Process(context.Background(), adapters.Config{URL: "kafka://127.0.0.1:9092"}, kafka.Processor{
		Topic:    "payments",
		Group:    "receipts",
		Instance: "receipts-0",
		Handler: func(msg *message.Message, out message.Publisher) error {
			receipt := msg.Copy()
			receipt.Payload = bytes.ToUpper(msg.Payload)
			return out.Publish("receipts", receipt)
		},
	})
	if errors.Is(err, kafka.ErrFenced) {
		log.Print("another process has taken over")
	}
}
