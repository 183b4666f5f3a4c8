package tracing_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"unicode/utf8"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/adapters/memory"
	"github.com/oncemill/oncemill/internal/testkit/pipeline"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/middleware"
	"github.com/oncemill/oncemill/store"
	"github.com/oncemill/oncemill/telemetry/tracing"
)

const (
	foreignTrace  = "4bf92f3577b34da6a3ce929d0e0e4736"
	foreignParent = "00-" + foreignTrace + "-00f067aa0ba902b7-01"
)

func TestRetryParkAndReplayStayInTheTrace(t *testing.T) {
	r := newRecorder(t, "")
	p := pipeline.New(t, testdb.New(t, testdb.SQLite), "memory://", memory.Driver(), r.Observe)
	cache, err := middleware.NewMemoryCache(10)
	require.NoError(t, err)
	topic, sub := p.Topic()
	var mended atomic.Bool
	p.Router.AddMiddleware(r.Middleware, p.Guard(middleware.Config{Cache: cache}).Stack)
	p.Router.AddConsumerHandler("reserve", topic, sub, func(*message.Message) error {
		if mended.Load() {
			return nil
		}
		return errors.New("no stock")
	})
	p.Start(p.Broker.Publisher())
	await := func(outcome string) span {
		testdb.Await(t, outcome, func() bool { return len(r.find("process "+topic, "oncemill.outcome", outcome)) > 0 })
		return r.find("process "+topic, "oncemill.outcome", outcome)[0]
	}

	p.Produce(topic, pipeline.Order(t.Context(), "A-1", "tea"))
	parked := await("parked")
	assert.Equal(t, codes.Error, parked.Status().Code)
	assert.Contains(t, parked.Status().Description, "no stock")
	var events []string
	for _, e := range parked.Events() {
		events = append(events, e.Name)
	}
	assert.Equal(t, []string{"oncemill.handled", "oncemill.retried", "oncemill.handled"}, events)

	mended.Store(true)
	letters, err := p.Store.DeadLetters(t.Context(), store.Filter{})
	require.NoError(t, err)
	require.NoError(t, p.Store.Replay(t.Context(), letters[0].ID))
	applied := await("applied")
	assert.Equal(t, parked.Parent(), applied.Parent())
	assert.Equal(t, codes.Unset, applied.Status().Code)

	p.Produce(topic, pipeline.Order(t.Context(), "A-1", "tea"), pipeline.Order(t.Context(), "A-1", "coffee"))
	assert.Equal(t, "true", await("cached_duplicate").attr("oncemill.duplicate"))
	assert.Equal(t, "true", await("mismatch").attr("oncemill.duplicate"))
	assert.Equal(t, codes.Error, await("mismatch").Status().Code, "it is kept as a dead letter")
}

func TestEnqueueChoosesItsParent(t *testing.T) {
	r := newRecorder(t, "")
	enqueue := func(ctx context.Context) message.Metadata {
		msg := message.NewMessage("m", nil)
		msg.Metadata = message.Metadata{"traceparent": foreignParent, "tracestate": "vendor=1"}
		r.Observe(ctx, oncemill.Event{Kind: oncemill.EventEnqueue, Topic: "orders", Message: msg})
		return msg.Metadata
	}
	md := enqueue(t.Context())
	assert.Contains(t, md["traceparent"], foreignTrace, "without a span, the message's own trace goes on")
	assert.Equal(t, "vendor=1", md["tracestate"])

	ctx, own := r.app.Start(t.Context(), "checkout")
	md = enqueue(ctx)
	assert.Contains(t, md["traceparent"], own.SpanContext().TraceID().String())
	assert.NotContains(t, md, "tracestate")
}

func TestRelayFailures(t *testing.T) {
	r := newRecorder(t, "")
	traced := message.NewMessage("m", nil)
	traced.Metadata.Set("traceparent", foreignParent)
	for _, msg := range []*message.Message{traced, message.NewMessage("untraced", nil), nil} {
		r.Observe(t.Context(), oncemill.Event{Kind: oncemill.EventPublishFailed, Topic: "orders", Message: msg, Err: oncemill.ErrUnavailable})
		r.Observe(t.Context(), oncemill.Event{Kind: oncemill.EventPublishParked, Topic: "orders", Message: msg, Err: oncemill.Permanent(oncemill.ErrTooLarge)})
	}
	assert.Len(t, r.spans.Ended(), 2)
	assert.Len(t, r.find("send orders", "error.type", "unavailable"), 1)
	assert.Len(t, r.find("park orders", "error.type", "permanent"), 1)
}

func TestMiddlewareReadsHeaders(t *testing.T) {
	for name, c := range map[string]struct {
		md     message.Metadata
		joined bool
	}{
		"plain":     {message.Metadata{"traceparent": foreignParent}, true},
		"spring":    {message.Metadata{"traceparent": `"` + foreignParent + `"`, "spring_json_header_types": `{"traceparent":"java.lang.String"}`}, true},
		"malformed": {message.Metadata{"traceparent": "00-\xff", "baggage": "\x00="}, false},
		"none":      {nil, false},
	} {
		msg := message.NewMessage("m", nil)
		msg.Metadata = c.md
		var inside trace.SpanContext
		_, err := newRecorder(t, "").Middleware(func(msg *message.Message) ([]*message.Message, error) {
			inside = trace.SpanContextFromContext(msg.Context())
			return nil, nil
		})(msg)
		require.NoError(t, err)
		assert.True(t, inside.IsValid(), name)
		assert.Equal(t, c.joined, inside.TraceID().String() == foreignTrace, name)
		assert.False(t, trace.SpanContextFromContext(msg.Context()).IsValid(), "the context is restored")
	}
}

func TestPanicEndsTheSpanAndGoesOn(t *testing.T) {
	r := newRecorder(t, "")
	h := r.Middleware(func(*message.Message) ([]*message.Message, error) { panic("boom") })
	assert.PanicsWithValue(t, "boom", func() { _, _ = h(message.NewMessage("m", nil)) })
	assert.Len(t, r.find("process", "error.type", "panic"), 1)
}

func TestSpansHoldOnlyShortUTF8(t *testing.T) {
	r, bad := newRecorder(t, ""), "\xff\x00"+strings.Repeat("界", 50_000)
	msg := message.NewMessageWithContext(oncemill.WithDelivery(t.Context(), oncemill.Delivery{Topic: bad, Partition: bad}), bad, nil)
	_, err := r.Middleware(func(msg *message.Message) ([]*message.Message, error) {
		for _, kind := range []oncemill.EventKind{oncemill.EventEnqueue, oncemill.EventPublishFailed, oncemill.EventRetried, oncemill.EventParked} {
			r.Observe(msg.Context(), oncemill.Event{
				Kind: kind, Key: oncemill.Key{Consumer: bad, BizType: bad, BizID: bad}, Topic: bad, Message: msg, Err: errors.New(bad),
			})
		}
		return nil, errors.New(bad)
	})(msg)
	require.EqualError(t, err, bad)
	require.Len(t, r.spans.Ended(), 3)
	for _, s := range r.spans.Ended() {
		texts, attrs := []string{s.Name(), s.Status().Description}, s.Attributes()
		for _, e := range s.Events() {
			attrs = append(attrs, e.Attributes...)
		}
		for _, kv := range attrs {
			texts = append(texts, kv.Value.AsString())
		}
		for _, text := range texts {
			assert.True(t, utf8.ValidString(text) && len(text) < 10_000, "%.40q", text)
		}
	}
}

func TestWrongOrderWarnsOnce(t *testing.T) {
	var log bytes.Buffer
	st := testdb.New(t, testdb.SQLite).Store(store.Config{Logger: slog.New(slog.NewTextHandler(&log, nil))})
	guard, err := middleware.NewGuard(st, middleware.Config{Consumers: map[string]string{"": "reserve"}})
	require.NoError(t, err)
	h := guard.Middleware(newRecorder(t, "").Middleware(func(*message.Message) ([]*message.Message, error) { return nil, nil }))
	for _, id := range []string{"A-1", "A-2"} {
		_, err := h(message.NewMessage(id, nil))
		require.NoError(t, err)
	}
	assert.Equal(t, 1, strings.Count(log.String(), "add it before the guard"))
}

func TestConfig(t *testing.T) {
	_, err := tracing.New(tracing.Config{})
	require.NoError(t, err)
	_, err = tracing.New(tracing.Config{System: "\xff"})
	assert.ErrorContains(t, err, "System")
}

func TestAMessageThatWaitsEndsItsSpanAsWaiting(t *testing.T) {
	for cause, want := range map[error]codes.Code{errors.New("no stock"): codes.Error, nil: codes.Unset} {
		r := newRecorder(t, "")
		_, err := r.Middleware(func(msg *message.Message) ([]*message.Message, error) {
			r.Observe(msg.Context(), oncemill.Event{Kind: oncemill.EventWaiting, Key: oncemill.Key{BizID: "A-1"}, Err: cause})
			return nil, nil
		})(message.NewMessage("m", nil))
		require.NoError(t, err)
		spans := r.find("process", "oncemill.outcome", "waiting")
		require.Len(t, spans, 1)
		assert.Equal(t, want, spans[0].Status().Code)
	}
}
