package tracing_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/oncemill/oncemill/telemetry/tracing"
)

// recorder is a tracer on the real SDK that keeps its spans.
type recorder struct {
	*tracing.Tracer
	app   trace.Tracer
	spans *tracetest.SpanRecorder
}

func newRecorder(t *testing.T, system string) *recorder {
	t.Helper()
	spans := tracetest.NewSpanRecorder()
	provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))
	tracer, err := tracing.New(tracing.Config{TracerProvider: provider, System: system})
	require.NoError(t, err)
	return &recorder{Tracer: tracer, app: provider.Tracer("app"), spans: spans}
}

type span struct{ sdktrace.ReadOnlySpan }

func (s span) attr(key string) string {
	for _, kv := range s.Attributes() {
		if string(kv.Key) == key {
			return kv.Value.String()
		}
	}
	return ""
}

func (r *recorder) find(name, key, value string) []span {
	var found []span
	for _, s := range r.spans.Ended() {
		if s.Name() == name && (span{s}).attr(key) == value {
			found = append(found, span{s})
		}
	}
	return found
}

// paths names each span of a trace with its ancestors, as "root > child".
func (r *recorder) paths(id trace.TraceID) []string {
	byID := map[trace.SpanID]sdktrace.ReadOnlySpan{}
	for _, s := range r.spans.Ended() {
		if s.SpanContext().TraceID() == id {
			byID[s.SpanContext().SpanID()] = s
		}
	}
	var paths []string
	for _, s := range byID {
		path := s.Name()
		for parent := byID[s.Parent().SpanID()]; parent != nil; parent = byID[parent.Parent().SpanID()] {
			path = parent.Name() + " > " + path
		}
		paths = append(paths, path)
	}
	return paths
}
