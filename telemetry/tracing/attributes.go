package tracing

import (
	"context"
	"errors"

	"github.com/ThreeDotsLabs/watermill/message"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.44.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/ops/display"
	"github.com/oncemill/oncemill/internal/wire"
)

// What the messaging conventions have no name for.
const (
	keyConsumer      attribute.Key = "oncemill.consumer"
	keyBizType       attribute.Key = "oncemill.biz_type"
	keyBizID         attribute.Key = "oncemill.biz_id"
	keyExecuteTime   attribute.Key = "oncemill.execute_time"
	keyOutcome       attribute.Key = "oncemill.outcome"
	keyDuplicate     attribute.Key = "oncemill.duplicate"
	keyOffset        attribute.Key = "oncemill.offset"
	keyDeliveryCount attribute.Key = "oncemill.delivery_count"
	keyDuration      attribute.Key = "oncemill.duration_seconds"
	keyError         attribute.Key = "oncemill.error"
)

// start begins a span with the name and attributes that every operation has.
func (t *Tracer) start(ctx context.Context, operation, topic string, msg *message.Message, opts ...trace.SpanStartOption) (context.Context, trace.Span) {
	name := operation
	if topic != "" {
		name += " " + display.Label(topic)
	}
	attrs := []attribute.KeyValue{
		semconv.MessagingSystemKey.String(t.system), semconv.MessagingOperationNameKey.String(operation),
		semconv.MessagingMessageBodySizeKey.Int(len(msg.Payload)),
	}
	attrs = appendName(attrs, semconv.MessagingDestinationNameKey, topic)
	attrs = appendName(attrs, semconv.MessagingMessageIDKey, msg.UUID)
	return t.tracer.Start(ctx, name, append(opts, trace.WithAttributes(attrs...))...)
}

func appendName(attrs []attribute.KeyValue, key attribute.Key, value string) []attribute.KeyValue {
	if value == "" {
		return attrs
	}
	return append(attrs, key.String(display.Label(value)))
}

func keyAttributes(key oncemill.Key) []attribute.KeyValue {
	attrs := appendName(make([]attribute.KeyValue, 0, 6), keyConsumer, key.Consumer)
	attrs = appendName(attrs, keyBizType, key.BizType)
	attrs = appendName(attrs, keyBizID, key.BizID)
	if key.ExecuteTime != 0 {
		attrs = append(attrs, keyExecuteTime.Int64(key.ExecuteTime))
	}
	return attrs
}

func (t *Tracer) deliveryAttributes(d oncemill.Delivery) []attribute.KeyValue {
	attrs := appendName([]attribute.KeyValue{keyDeliveryCount.Int(d.Count)}, semconv.MessagingDestinationPartitionIDKey, d.Partition)
	switch {
	case d.Offset < 0:
		return attrs
	case t.system == "kafka":
		return append(attrs, semconv.MessagingKafkaOffsetKey.Int64(d.Offset))
	default:
		return append(attrs, keyOffset.Int64(d.Offset))
	}
}

func stepAttributes(e oncemill.Event) []attribute.KeyValue {
	var attrs []attribute.KeyValue
	if e.Duration > 0 {
		attrs = append(attrs, keyDuration.Float64(e.Duration.Seconds()))
	}
	if e.Err != nil {
		attrs = append(attrs, keyError.String(display.Prose(e.Err.Error())))
	}
	return attrs
}

// fail marks span with err, if there is one. RecordError would pass the text on unchecked.
func fail(span trace.Span, err error) {
	if err != nil {
		span.SetStatus(codes.Error, display.Prose(err.Error()))
		span.SetAttributes(semconv.ErrorTypeKey.String(errorType(err)))
	}
}

func errorType(err error) string {
	switch {
	case errors.Is(err, errPanicked):
		return "panic"
	case oncemill.IsPermanent(err):
		return "permanent"
	case errors.Is(err, oncemill.ErrUnavailable):
		return "unavailable"
	case errors.Is(err, context.DeadlineExceeded):
		return "timeout"
	case errors.Is(err, context.Canceled):
		return "canceled"
	default:
		return "_OTHER"
	}
}

// headers reads metadata as the guard does, without Spring's JSON quotes.
type headers struct{ propagation.MapCarrier }

func (h headers) Get(name string) string { return wire.Header(message.Metadata(h.MapCarrier), name) }
