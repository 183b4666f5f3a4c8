package metrics

import (
	"strings"
	"sync"

	"github.com/oncemill/oncemill/internal/ops/display"
)

const otherLabel = "(other)"

// bounded holds the series of up to limit names, so that a program which makes
// names up cannot exhaust its own memory or Prometheus's.
type bounded[S any] struct {
	limit int
	build func(label string) S
	other func() S

	mu     sync.RWMutex
	series map[string]S
}

func newBounded[S any](limit int, build func(label string) S) *bounded[S] {
	return &bounded[S]{
		limit: limit, build: build, series: map[string]S{},
		other: sync.OnceValue(func() S { return build(otherLabel) }),
	}
}

func (b *bounded[S]) get(name string) S {
	b.mu.RLock()
	s, known := b.series[name]
	full := len(b.series) >= b.limit
	b.mu.RUnlock()
	switch {
	case known:
		return s
	case full:
		return b.other()
	}

	b.mu.Lock()
	defer b.mu.Unlock()
	if s, known = b.series[name]; known {
		return s
	}
	if len(b.series) >= b.limit {
		return b.other()
	}
	name = strings.Clone(name) // it may be a slice of something large
	s = b.build(display.Label(name))
	b.series[name] = s
	return s
}
