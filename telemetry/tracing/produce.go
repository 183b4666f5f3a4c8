package tracing

import (
	"context"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.44.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/oncemill/oncemill"
)

// create makes the span whose context is stored with the row, and so reaches
// the relay and the consumers in whichever process they run.
func (t *Tracer) create(ctx context.Context, e oncemill.Event) {
	if e.Message == nil || e.Message.Metadata == nil {
		return
	}
	if !trace.SpanContextFromContext(ctx).IsValid() {
		ctx = t.extract(ctx, e.Message)
	}
	ctx, span := t.start(ctx, "create", e.Topic, e.Message, trace.WithSpanKind(trace.SpanKindProducer),
		trace.WithAttributes(semconv.MessagingOperationTypeCreate), trace.WithAttributes(keyAttributes(e.Key)...))
	defer span.End()
	if span.SpanContext().IsValid() {
		// A forwarded message holds another span's fields, and Inject skips those
		// that are empty now. Baggage belongs to no span, so it may stay.
		for _, field := range t.propagator.Fields() {
			if field != "baggage" {
				delete(e.Message.Metadata, field)
			}
		}
	}
	t.propagator.Inject(ctx, propagation.MapCarrier(e.Message.Metadata))
}

// relay records a step that is already over. A row without a trace context gets
// no span, since nothing could join it to its consumer's.
func (t *Tracer) relay(e oncemill.Event) {
	if e.Message == nil {
		return
	}
	ctx := t.extract(context.Background(), e.Message)
	creation := trace.SpanContextFromContext(ctx)
	if !creation.IsValid() {
		return
	}
	end := time.Now()
	operation, opts := "park", []trace.SpanStartOption{
		trace.WithTimestamp(end.Add(-e.Duration)), trace.WithLinks(trace.Link{SpanContext: creation}), trace.WithAttributes(keyAttributes(e.Key)...),
	}
	if e.Kind != oncemill.EventPublishParked {
		operation, opts = "send", append(opts, trace.WithSpanKind(trace.SpanKindClient), trace.WithAttributes(semconv.MessagingOperationTypeSend))
	}
	_, span := t.start(ctx, operation, e.Topic, e.Message, opts...)
	fail(span, e.Err)
	span.End(trace.WithTimestamp(end))
}

func (t *Tracer) extract(ctx context.Context, msg *message.Message) context.Context {
	return t.propagator.Extract(ctx, headers{propagation.MapCarrier(msg.Metadata)})
}
