package tracing

import (
	"cmp"
	"context"
	"errors"

	"github.com/ThreeDotsLabs/watermill/message"
	"go.opentelemetry.io/otel/attribute"
	semconv "go.opentelemetry.io/otel/semconv/v1.44.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/engine"
)

// processKey holds the process span, so that events never mark a span of the user's.
type processKey struct{}

var errPanicked = errors.New("the handler panicked")

// Middleware puts each delivery in a span, whose parent is the span that
// created the message. The handler finds it in the message's context.
//
// Add it before the guard. Behind the guard it would never see a duplicate, and
// it logs a warning that says so.
func (t *Tracer) Middleware(h message.HandlerFunc) message.HandlerFunc {
	return func(msg *message.Message) (outputs []*message.Message, err error) {
		outer := msg.Context()
		t.checkOrder(outer)
		ctx, span := t.startProcess(outer, msg)
		msg.SetContext(context.WithValue(ctx, processKey{}, span))
		err = errPanicked // unless h returns
		defer func() {
			msg.SetContext(outer) // an outer middleware may call again
			fail(span, err)
			span.End()
		}()
		return h(msg)
	}
}

func (t *Tracer) checkOrder(ctx context.Context) {
	if scope, err := engine.ScopeFrom(ctx); err == nil {
		t.misplaced.Do(func() {
			scope.Tx.Engine().Logger().WarnContext(ctx, "the tracing middleware runs inside the guard, so duplicates get no span: add it before the guard")
		})
	}
}

func (t *Tracer) startProcess(outer context.Context, msg *message.Message) (context.Context, trace.Span) {
	ctx := t.extract(outer, msg)
	var links []trace.Link
	if creation, ambient := trace.SpanContextFromContext(ctx), trace.SpanContextFromContext(outer); !creation.Equal(ambient) {
		links = append(links, trace.Link{SpanContext: creation})
		if ambient.IsValid() {
			links = append(links, trace.Link{SpanContext: ambient})
		}
	}
	attrs := []attribute.KeyValue{semconv.MessagingOperationTypeProcess}
	d, delivered := oncemill.DeliveryFrom(ctx)
	if delivered {
		attrs = append(attrs, t.deliveryAttributes(d)...)
	}
	return t.start(ctx, "process", cmp.Or(message.SubscribeTopicFromCtx(ctx), d.Topic), msg,
		trace.WithSpanKind(trace.SpanKindConsumer), trace.WithLinks(links...), trace.WithAttributes(attrs...))
}

// annotate writes one of the guard's events on the process span in ctx. A step
// that several messages share comes with no such context, and is left out.
func annotate(ctx context.Context, e oncemill.Event) {
	span, ok := ctx.Value(processKey{}).(trace.Span)
	if !ok || !span.IsRecording() {
		return
	}
	switch e.Kind {
	case oncemill.EventApplied:
		conclude(span, e, keyDuplicate.Bool(false))
	case oncemill.EventDuplicate, oncemill.EventCachedDuplicate, oncemill.EventMismatch:
		conclude(span, e, keyDuplicate.Bool(true))
	case oncemill.EventParked: // the message is acked, so the middleware sees no error
		if errors.Is(e.Err, oncemill.ErrPayloadMismatch) {
			e.Kind = oncemill.EventMismatch // which says more
		}
		conclude(span, e)
		fail(span, e.Err)
	case oncemill.EventWaiting: // also acked. With no error, it only waits behind another message.
		conclude(span, e)
		fail(span, e.Err)
	case oncemill.EventRetried, oncemill.EventHandled, oncemill.EventCommitted, oncemill.EventCacheFailed:
		span.AddEvent("oncemill."+string(e.Kind), trace.WithAttributes(stepAttributes(e)...))
	}
}

func conclude(span trace.Span, e oncemill.Event, more ...attribute.KeyValue) {
	span.SetAttributes(append(append(keyAttributes(e.Key), keyOutcome.String(string(e.Kind))), more...)...)
}
