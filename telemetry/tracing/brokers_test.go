package tracing_test

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/baggage"
	"go.opentelemetry.io/otel/trace"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/adapters/kafka"
	"github.com/oncemill/oncemill/adapters/memory"
	"github.com/oncemill/oncemill/adapters/rabbitmq"
	"github.com/oncemill/oncemill/adapters/rocketmq"
	"github.com/oncemill/oncemill/internal/testkit/pipeline"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
	"github.com/oncemill/oncemill/middleware"
	"github.com/oncemill/oncemill/telemetry"
)

func TestOneTraceFromProducerToOutputs(t *testing.T) {
	for _, b := range []struct {
		system  string
		service testenv.Service
		driver  adapters.Driver
	}{
		{"memory", "", memory.Driver()},
		{"kafka", testenv.Kafka, kafka.Driver()},
		{"rabbitmq", testenv.RabbitMQ, rabbitmq.Driver()},
		{"rocketmq", testenv.RocketMQ, rocketmq.Driver()},
	} {
		for _, mode := range []string{"alone", "group", "batch"} {
			t.Run(b.system+"/"+mode, func(t *testing.T) {
				t.Parallel()
				url := "memory://"
				if b.service != "" {
					url = testenv.URL(t, b.service)
				}
				testOneTrace(t, b.system, url, b.driver, mode)
			})
		}
	}
}

func testOneTrace(t *testing.T, system, url string, driver adapters.Driver, mode string) {
	r, db := newRecorder(t, system), testdb.New(t, testdb.SQLite)
	var shared atomic.Bool
	p := pipeline.New(t, db, url, driver, telemetry.Combine(r.Observe, func(_ context.Context, e oncemill.Event) {
		if e.Kind == oncemill.EventCommitted && e.Key.Consumer == "reserve" && e.Count > 1 {
			shared.Store(true)
		}
	}))
	orders, ordersSub := p.Topic()
	shipments, shipmentsSub := p.Topic()
	guard := p.Guard(middleware.Config{GroupSize: map[string]int{"group": 16, "batch": 16}[mode]})
	p.Router.AddMiddleware(r.Middleware, guard.Stack)

	work := func(step string, msg *message.Message) error {
		ctx, span := r.app.Start(msg.Context(), step)
		defer span.End()
		return db.Effect(ctx, step+" "+baggage.FromContext(ctx).Member("order").Value())
	}
	if mode == "batch" {
		guard.AddBatchHandler(p.Router, "reserve", orders, ordersSub, func(_ context.Context, msgs []*message.Message) error {
			for _, msg := range msgs {
				if err := work("reserve", msg); err != nil {
					return err
				}
				if err := p.Outbox.Publish(shipments, message.NewMessageWithContext(msg.Context(), "", nil)); err != nil {
					return err
				}
			}
			return nil
		})
	} else {
		p.Router.AddHandler("reserve", orders, ordersSub, shipments, p.Broker.Publisher(), func(msg *message.Message) ([]*message.Message, error) {
			return []*message.Message{message.NewMessage("", nil)}, work("reserve", msg)
		})
	}
	p.Router.AddConsumerHandler("ship", shipments, shipmentsSub, func(msg *message.Message) error { return work("ship", msg) })
	p.Start(p.Broker.Publisher())

	roots := map[string]trace.SpanContext{}
	submit := func(id string) (*message.Message, trace.SpanContext) {
		bag, err := baggage.Parse("order=" + id)
		require.NoError(t, err)
		ctx, span := r.app.Start(baggage.ContextWithBaggage(t.Context(), bag), "checkout")
		defer span.End()
		return pipeline.Order(ctx, id, "tea"), span.SpanContext()
	}
	// Whether messages meet in a group is up to the scheduler, so go on until some have.
	for round := 0; round == 0 || (mode != "alone" && !shared.Load()); round++ {
		require.Less(t, round, 50, "no commit was ever shared")
		msgs := make([]*message.Message, 16)
		for i := range msgs {
			id := fmt.Sprintf("A-%d-%d", round, i)
			msgs[i], roots[id] = submit(id)
		}
		p.Produce(orders, msgs...)
		testdb.Await(t, "every order is shipped and sent", func() bool {
			return len(r.find("process "+shipments, "oncemill.outcome", "applied")) == len(roots) &&
				len(r.find("process "+orders, "oncemill.outcome", "applied")) == len(roots) && db.Count("outbox_message") == 0
		})
	}
	repeat, repeatRoot := submit("A-0-0")
	p.Produce(orders, repeat)
	testdb.Await(t, "the repeat is handled", func() bool { return len(r.find("process "+orders, "messaging.message.id", repeat.UUID)) > 0 })

	var effects []string
	for id, root := range roots {
		effects = append(effects, "reserve "+id, "ship "+id)
		paths := r.paths(root.TraceID())
		in := "checkout > create " + orders
		out := in + " > process " + orders + " > create " + shipments
		for _, want := range []string{
			in + " > send " + orders, in + " > process " + orders + " > reserve",
			out + " > send " + shipments, out + " > process " + shipments + " > ship",
		} {
			assert.Contains(t, paths, want, id)
		}
		applied := slices.DeleteFunc(r.find("process "+orders, "oncemill.biz_id", id), func(s span) bool { return s.attr("oncemill.duplicate") != "false" })
		require.Len(t, applied, 1, id)
		assert.Equal(t, root.TraceID(), applied[0].SpanContext().TraceID(), "%s is in a neighbour's trace", id)
	}
	assert.Equal(t, testdb.Once(effects...), db.Ledger(), "the baggage reaches both handlers")

	duplicate := r.find("process "+orders, "messaging.message.id", repeat.UUID)[0]
	assert.Equal(t, repeatRoot.TraceID(), duplicate.SpanContext().TraceID())
	assert.Equal(t, trace.SpanKindConsumer, duplicate.SpanKind())
	for key, want := range map[string]string{
		"oncemill.duplicate": "true", "oncemill.outcome": "duplicate", "oncemill.biz_id": "A-0-0", "oncemill.consumer": "reserve",
		"messaging.system": system, "messaging.operation.type": "process", "messaging.destination.name": orders,
	} {
		assert.Equal(t, want, duplicate.attr(key), key)
	}
	assert.Equal(t, system == "kafka", duplicate.attr("messaging.kafka.offset") != "")
	assert.NotContains(t, r.paths(repeatRoot.TraceID()), "checkout > create "+orders+" > process "+orders+" > reserve")
}
