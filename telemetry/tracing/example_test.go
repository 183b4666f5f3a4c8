package tracing_test

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/ThreeDotsLabs/watermill/message"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/oncemill/oncemill/middleware"
	"github.com/oncemill/oncemill/store"
	"github.com/oncemill/oncemill/store/sqlite"
	"github.com/oncemill/oncemill/telemetry/tracing"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func Example() {
	spans := tracetest.NewSpanRecorder() // in place of an exporter
	tracer := must(tracing.New(tracing.Config{TracerProvider: sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))}))

	dir := must(os.MkdirTemp("", "oncemill"))
	defer os.RemoveAll(dir)
	db := must(sqlite.Open(filepath.Join(dir, "orders.db")))
	defer db.Close()
	st := must(store.New(context.Background(), db, sqlite.Dialect(), store.Config{Observer: tracer.Observe, Logger: slog.New(slog.DiscardHandler)}))
	guard := must(middleware.NewGuard(st, middleware.Config{Consumers: map[string]string{"": "reserve"}}))

	// With a router: router.AddMiddleware(tracer.Middleware, guard.Stack).
	handle := tracer.Middleware(guard.Stack(func(*message.Message) ([]*message.Message, error) { return nil, nil }))
	must(handle(message.NewMessage("A-1", nil)))
	must(handle(message.NewMessage("A-1", nil)))

	for _, span := range spans.Ended() {
		for _, attr := range span.Attributes() {
			if attr.Key == "oncemill.outcome" {
				fmt.Println(span.Name(), attr.Value.AsString())
			}
		}
	}
	// Output:
	// process applied
	// process duplicate
}
