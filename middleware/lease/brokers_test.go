package lease_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/adapters/kafka"
	"github.com/oncemill/oncemill/adapters/rabbitmq"
	"github.com/oncemill/oncemill/internal/testkit/adaptertest"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
	"github.com/oncemill/oncemill/middleware/lease"
)

func TestAShutdownAndAnOutageOnRealBrokers(t *testing.T) {
	t.Parallel()
	for name, service := range map[string]testenv.Service{"rabbitmq": testenv.RabbitMQ, "kafka": testenv.Kafka} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			broker := must(adapters.Open(t.Context(), adapters.Config{URL: testenv.URL(t, service), Logger: quiet}, rabbitmq.Driver(), kafka.Driver()))
			t.Cleanup(func() { assert.NoError(t, broker.Close()) })
			w := world{DB: testdb.New(t, testdb.Postgres), t: t, broker: broker, provider: &provider{}, group: testenv.Name("cashier")}
			w.topic = adaptertest.Topic(t, broker, w.group)

			first := w.process(lease.Config{})
			bizIDs := closeDuring(first, 20, func(effect effectFunc) { first.serve(effect, first.book) })
			first.assertBooked(bizIDs...)

			w.provider.fail(errProvider)
			second := w.process(lease.Config{})
			second.serve(w.provider.charge, second.book)
			w.publish(keyed("K", "late"), keyed("K", "later"))
			second.await(oncemill.EventWaiting, 2)
			w.provider.fail(nil)
			second.await(oncemill.EventApplied, 2)
			second.assertBooked(append(bizIDs, "late", "later")...)
			assert.Equal(t, []string{"late", "later"}, w.provider.charges()[20:])
		})
	}
}
