package telemetry_test

import (
	"context"
	"fmt"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/telemetry"
)

func ExampleCombine() {
	// In place of Metrics.Observe and Tracer.Observe.
	count := func(_ context.Context, e oncemill.Event) { fmt.Println("count", e.Kind) }
	trace := func(_ context.Context, e oncemill.Event) { fmt.Println("trace", e.Kind) }

	observer := telemetry.Combine(count, nil, trace) // for store.Config
	observer(context.Background(), oncemill.Event{Kind: oncemill.EventApplied})
	// Output:
	// count applied
	// trace applied
}

func TestEachPackageCompilesOnlyItsOwnLibrary(t *testing.T) {
	for pkg, own := range map[string]string{
		".":         "github.com/ThreeDotsLabs/watermill/message",
		"./metrics": "github.com/prometheus/",
		"./tracing": "go.opentelemetry.io/",
	} {
		deps, err := exec.CommandContext(t.Context(), "go", "list", "-deps", pkg).Output()
		require.NoError(t, err)
		assert.Contains(t, string(deps), own, pkg)
		for _, library := range []string{"github.com/prometheus/", "go.opentelemetry.io/", "go.opentelemetry.io/otel/sdk", "modernc.org/"} {
			if library != own {
				assert.NotContains(t, string(deps), library, pkg)
			}
		}
	}
}
