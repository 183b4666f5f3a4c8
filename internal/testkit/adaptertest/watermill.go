package adaptertest

import (
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/tests"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
)

// watermillCases lists the tests of Watermill's own suite one by one, because
// tests.TestPubSub reports each feature that is not supported as a skip.
func watermillCases(target Target) []testCase {
	cases := []testCase{
		watermillCase("PublishSubscribe", tests.TestPublishSubscribe, client{}),
		watermillCase("ConcurrentSubscribe", tests.TestConcurrentSubscribe, client{}),
		watermillCase("ConcurrentSubscribeMultipleTopics", tests.TestConcurrentSubscribeMultipleTopics, client{}),
		watermillCase("ResendOnError", tests.TestResendOnError, client{}),
		watermillCase("NoAck", tests.TestNoAck, client{keyed: true}),
		watermillCase("ContinueAfterSubscribeClose", tests.TestContinueAfterSubscribeClose, client{}),
		watermillCase("ConcurrentClose", tests.TestConcurrentClose, client{}),
		watermillCase("ContinueAfterErrors", tests.TestContinueAfterErrors, client{}),
		watermillCase("PublishSubscribeInOrder", tests.TestPublishSubscribeInOrder, client{keyed: true}),
		watermillCase("PublisherClose", tests.TestPublisherClose, client{}),
		watermillCase("Topic", tests.TestTopic, client{}),
		watermillCase("MessageCtx", tests.TestMessageCtx, client{}),
		watermillCase("SubscribeCtx", tests.TestSubscribeCtx, client{}),
		{"Watermill/ConsumerGroups", func(t *testing.T, target Target) {
			tests.TestConsumerGroups(t, watermillContext(target), func(t *testing.T, group string) (message.Publisher, message.Subscriber) {
				broker := target.Open(t)
				return broker.Publisher(), broker.Subscriber(group)
			})
		}},
	}
	if target.OldMessages {
		cases = append(cases,
			watermillCase("NewSubscriberReceivesOldMessages", tests.TestNewSubscriberReceivesOldMessages, client{ownGroup: true}))
	}
	return cases
}

func watermillContext(target Target) tests.TestContext {
	return tests.TestContext{
		TestID: tests.NewTestID(),
		Features: tests.Features{
			ConsumerGroups:                      true,
			Persistent:                          true,
			GuaranteedOrder:                     true,
			GuaranteedOrderWithSingleSubscriber: true,
			NewSubscriberReceivesOldMessages:    target.OldMessages,
			ForceShort:                          true,
		},
	}
}

// client says how a case's publishers and subscribers are made.
type client struct {
	// keyed makes the payload the ordering key. Order is promised within a key,
	// and the suite expects it among equal payloads.
	keyed bool
	// ownGroup puts each subscriber into a group of its own.
	ownGroup bool
}

func watermillCase(name string, test func(*testing.T, tests.TestContext, tests.PubSubConstructor), c client) testCase {
	return testCase{"Watermill/" + name, func(t *testing.T, target Target) {
		test(t, watermillContext(target), func(t *testing.T) (message.Publisher, message.Subscriber) {
			return c.connect(target.Open(t))
		})
	}}
}

func (c client) connect(broker *adapters.Broker) (message.Publisher, message.Subscriber) {
	pub, name := broker.Publisher(), group
	if c.keyed {
		pub = keyByPayload{pub}
	}
	if c.ownGroup {
		name = testenv.Name(group)
	}
	return pub, broker.Subscriber(name)
}

type keyByPayload struct{ message.Publisher }

func (p keyByPayload) Publish(topic string, msgs ...*message.Message) error {
	for _, msg := range msgs {
		msg.Metadata.Set(oncemill.MetadataKey, string(msg.Payload))
	}
	return p.Publisher.Publish(topic, msgs...)
}
