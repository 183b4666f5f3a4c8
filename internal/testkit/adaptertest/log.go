package adaptertest

import (
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/adapters"
)

// Log collects what an adapter logs. The zero value is ready to use.
type Log struct {
	mu   sync.Mutex
	text strings.Builder
	// written is closed at the next write. It is nil while nobody waits.
	written chan struct{}
}

// Attach is a change for [Target.Open] that sends the log here.
func (l *Log) Attach(cfg *adapters.Config) { cfg.Logger = slog.New(slog.NewTextHandler(l, nil)) }

// AttachWarnings is Attach for warnings and errors only.
func (l *Log) AttachWarnings(cfg *adapters.Config) {
	cfg.Logger = slog.New(slog.NewTextHandler(l, &slog.HandlerOptions{Level: slog.LevelWarn}))
}

func (l *Log) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.written != nil {
		close(l.written)
		l.written = nil
	}
	return l.text.Write(p)
}

func (l *Log) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

// Has reports whether one line contains all the parts.
func (l *Log) Has(parts ...string) bool {
	for line := range strings.Lines(l.String()) {
		if !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(line, part) }) {
			return true
		}
	}
	return false
}

// Await waits for a line that contains all the parts.
func (l *Log) Await(t *testing.T, parts ...string) {
	t.Helper()
	deadline := time.After(Patience)
	// The signal is taken before the text is read, so that no write falls between them.
	for written := l.nextWrite(); !l.Has(parts...); written = l.nextWrite() {
		select {
		case <-written:
		case <-deadline:
			require.FailNow(t, "timed out waiting for the log", "no line has %q:\n%s", parts, l)
		}
	}
}

func (l *Log) nextWrite() <-chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.written == nil {
		l.written = make(chan struct{})
	}
	return l.written
}
