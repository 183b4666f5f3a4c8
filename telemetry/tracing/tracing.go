// Package tracing follows a message with OpenTelemetry, in one trace from the
// producer's transaction through the outbox and the broker to each handler, and
// on to that handler's outputs.
//
// Give [Tracer.Observe] to the store as its Observer, and add
// [Tracer.Middleware] to the router before the guard. Spans follow the messaging
// conventions. The trace context travels in the message's metadata.
package tracing

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.44.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/ops/display"
)

// Config configures a [Tracer]. The zero value is ready to use.
type Config struct {
	// TracerProvider defaults to the global one.
	TracerProvider trace.TracerProvider
	// Propagator writes and reads the metadata. The default is W3C Trace Context
	// and Baggage. It is not the global one, which sends nothing until it is set.
	Propagator propagation.TextMapPropagator
	// System is the messaging.system attribute, such as "kafka", "rabbitmq" or
	// "rocketmq". The default is "watermill".
	System string
}

// Tracer makes the spans. It is safe for concurrent use.
type Tracer struct {
	tracer     trace.Tracer
	propagator propagation.TextMapPropagator
	system     string
	misplaced  sync.Once
}

// New returns a tracer.
func New(cfg Config) (*Tracer, error) {
	if display.Label(cfg.System) != cfg.System {
		return nil, errors.New(`tracing: System must be a plain name, such as "kafka"`)
	}
	if cfg.TracerProvider == nil {
		cfg.TracerProvider = otel.GetTracerProvider()
	}
	if cfg.Propagator == nil {
		cfg.Propagator = propagation.NewCompositeTextMapPropagator(propagation.TraceContext{}, propagation.Baggage{})
	}
	return &Tracer{
		tracer:     cfg.TracerProvider.Tracer("github.com/oncemill/oncemill/telemetry/tracing", trace.WithSchemaURL(semconv.SchemaURL)),
		propagator: cfg.Propagator,
		system:     cmp.Or(cfg.System, "watermill"),
	}, nil
}

// Observe traces the outbox and the relay, and writes what the guard decides
// on the span of [Tracer.Middleware]. It is an [oncemill.Observer].
func (t *Tracer) Observe(ctx context.Context, e oncemill.Event) {
	switch e.Kind {
	case oncemill.EventEnqueue:
		t.create(ctx, e)
	case oncemill.EventPublished, oncemill.EventPublishFailed, oncemill.EventPublishParked:
		t.relay(e)
	default:
		annotate(ctx, e)
	}
}
