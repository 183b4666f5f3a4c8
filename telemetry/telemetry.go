// Package telemetry joins observers. The observers themselves are in the
// packages below it, so that a program compiles only those it uses: metrics for
// Prometheus, and tracing for OpenTelemetry.
package telemetry

import (
	"context"
	"slices"

	"github.com/oncemill/oncemill"
)

// Combine returns an observer that passes each event to all of observers, in
// order. It leaves out any that are nil.
func Combine(observers ...oncemill.Observer) oncemill.Observer {
	observers = slices.DeleteFunc(slices.Clone(observers), func(o oncemill.Observer) bool { return o == nil })
	return func(ctx context.Context, e oncemill.Event) {
		for _, observe := range observers {
			observe(ctx, e)
		}
	}
}
