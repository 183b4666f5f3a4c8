package rocketmq_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/adapters/rocketmq"
	"github.com/oncemill/oncemill/store"
	"github.com/oncemill/oncemill/store/mysql"
)

func Example() {
	ctx := context.Background()
	broker, err := adapters.Open(ctx, adapters.Config{URL: "rocketmq://127.0.0.1:9876"},
		rocketmq.Driver(rocketmq.WithTags("orders", "shipping", "paid")))
	if err != nil {
		log.Print(err)
		return
	}
	defer broker.Close()

	msg := message.NewMessage(watermill.NewUUID(), []byte("tea"))
	msg.Metadata.Set(rocketmq.MetadataTag, "paid")
	if err := broker.Publisher().Publish("orders", msg); err != nil {
		log.Print(err)
		return
	}
	messages, err := broker.Subscriber("shipping").Subscribe(ctx, "orders")
	if err != nil {
		log.Print(err)
		return
	}
	msg = <-messages
	fmt.Println(string(msg.Payload))
	msg.Ack()
}

func ExampleDeadLetterTopic() {
	fmt.Println(rocketmq.DeadLetterTopic("orders.created", "stock"))
	// Output: %DLQ%stock||orders|2Ecreated
}

func ExampleTxProducer() {
	ctx := context.Background()
	db, err := sql.Open("mysql", "oncemill:oncemill@tcp(127.0.0.1:3306)/oncemill")
	if err != nil {
		log.Print(err)
		return
	}
	defer db.Close()
	st, err := store.New(ctx, db, mysql.Dialect(), store.Config{})
	if err != nil {
		log.Print(err)
		return
	}
	producer, err := rocketmq.OpenTxProducer(ctx, adapters.Config{URL: "rocketmq://127.0.0.1:9876"}, "checkout", st)
	if err != nil {
		log.Print(err)
		return
	}
	defer producer.Close()

	msg := message.NewMessage(watermill.NewUUID(), []byte(`{"bizId": "A-1"}`))
	err = producer.Publish(ctx, "orders", msg, func(ctx context.Context) error {
		tx, err := store.Tx(ctx)
		if err != nil {
			return err
		}
		_, err = tx.ExecContext(ctx, "INSERT INTO orders (id) VALUES (?)", "A-1")
		return err
	})
	fmt.Println(err)
}
