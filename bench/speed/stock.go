package main

import (
	"context"
	"errors"
	"sync"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"
	stockamqp "github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	stockkafka "github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/rabbitmq/amqp091-go"

	"github.com/oncemill/oncemill/internal/testkit/services"
)

// stockPrefetch hides the round trip of an ack, and still lets the subscriptions finish together.
const stockPrefetch = 16

func stockSarama(sc *sarama.Config) *sarama.Config {
	sc.Version = sarama.V2_8_0_0
	sc.Metadata.Full = false
	sc.Producer.RequiredAcks = sarama.WaitForAll
	sc.Consumer.Offsets.Initial = sarama.OffsetOldest
	return sc
}

func (b *broker) stockAMQP() stockamqp.Config {
	cfg := stockamqp.NewDurablePubSubConfig(b.url, queueOf)
	cfg.Publish.ConfirmDelivery, cfg.Publish.ChannelPoolSize = true, workers
	cfg.Consume.Qos.PrefetchCount = stockPrefetch
	cfg.TopologyBuilder = declared{}
	return cfg
}

// declared has the stock package use the exchange and the queue that exist, and pay nothing for them.
type declared struct{}

func (declared) BuildTopology(*amqp091.Channel, string, string, stockamqp.Config, watermill.LoggerAdapter) error {
	return nil
}

func (declared) ExchangeDeclare(*amqp091.Channel, string, stockamqp.Config) error { return nil }

// stockPublisher returns only once the broker has a message, as ours does.
func (b *broker) stockPublisher() (message.Publisher, error) {
	if b.kind == services.RabbitMQ {
		return stockamqp.NewPublisher(b.stockAMQP(), watermill.NopLogger{})
	}
	return stockkafka.NewPublisher(stockkafka.PublisherConfig{
		Brokers: b.hosts, Marshaler: stockkafka.DefaultMarshaler{},
		OverwriteSaramaConfig: stockSarama(stockkafka.DefaultSaramaSyncPublisherConfig()),
	}, watermill.NopLogger{})
}

// consumeStock has the broker's usual client call handle for 16 messages at a time, until stop.
func (b *broker) consumeStock(ctx context.Context, topic string, handle func(*message.Message) error) (stop func() error, err error) {
	var sub message.Subscriber
	subscriptions := 1
	switch b.kind {
	case services.RocketMQ:
		return b.consumePush(topic, handle)
	case services.RabbitMQ:
		// It holds one message for each subscription.
		subscriptions = workers
		sub, err = stockamqp.NewSubscriber(b.stockAMQP(), watermill.NopLogger{})
	default:
		// It holds one message for each partition.
		sub, err = stockkafka.NewSubscriber(stockkafka.SubscriberConfig{
			Brokers: b.hosts, Unmarshaler: stockkafka.DefaultMarshaler{}, ConsumerGroup: topic,
			OverwriteSaramaConfig: stockSarama(stockkafka.DefaultSaramaSubscriberConfig()),
		}, watermill.NopLogger{})
	}
	if err != nil {
		return nil, err
	}
	// All subscribe before any handles, so that the clock starts at full concurrency.
	channels := make([]<-chan *message.Message, subscriptions)
	for i := range channels {
		if channels[i], err = sub.Subscribe(ctx, topic); err != nil {
			return nil, errors.Join(err, sub.Close())
		}
	}
	var wg sync.WaitGroup
	for i := range workers {
		wg.Go(func() {
			for msg := range channels[i%subscriptions] {
				if handle(msg) == nil {
					msg.Ack()
				} else {
					msg.Nack()
				}
			}
		})
	}
	return func() error {
		defer wg.Wait()
		return sub.Close()
	}, nil
}

func (b *broker) consumePush(topic string, handle func(*message.Message) error) (stop func() error, err error) {
	push, err := consumer.NewPushConsumer(
		consumer.WithNsResolver(primitive.NewPassthroughResolver(b.hosts)),
		// The adapter's name for the group, which it has declared.
		consumer.WithGroupName(topic+"||"+topic),
		consumer.WithInstance(topic),
		consumer.WithConsumeFromWhere(consumer.ConsumeFromFirstOffset),
		consumer.WithConsumeGoroutineNums(workers))
	if err != nil {
		return nil, err
	}
	err = push.Subscribe(topic, consumer.MessageSelector{}, func(_ context.Context, natives ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		for _, native := range natives {
			if err := handle(&message.Message{Metadata: native.GetProperties(), Payload: native.Body}); err != nil {
				return consumer.ConsumeRetryLater, err
			}
		}
		return consumer.ConsumeSuccess, nil
	})
	if err != nil {
		return nil, err
	}
	return push.Shutdown, push.Start()
}
