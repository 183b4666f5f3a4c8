package outbox

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/oncemill/oncemill/internal/backoff"
	"github.com/oncemill/oncemill/internal/database/dialect"
	"github.com/oncemill/oncemill/internal/engine"
)

// bell tells an idle relay to look now. It only saves time: polling finds
// whatever a lost ring would have announced.
type bell struct {
	engine *engine.Engine
	// committed rings when rows are there to see, and written when they will be soon.
	committed, written chan struct{}
	// relays counts this outbox's running relays.
	relays atomic.Int32
	// notifier reaches relays in other processes. It may be nil.
	notifier dialect.Notifier
	// unsent counts the rings that the notifying goroutine has yet to cover.
	unsent atomic.Int64
}

func newBell(e *engine.Engine) *bell {
	notifier, _ := e.Dialect().(dialect.Notifier)
	return &bell{engine: e, notifier: notifier, committed: make(chan struct{}, 1), written: make(chan struct{}, 1)}
}

// channel has no schema in its name, which must be short and the same in every build.
func (b *bell) channel() string { return dialect.Unqualified(b.engine.Layout().Outbox()) }

func (b *bell) ringCommitted() { b.ring(b.committed) }
func (b *bell) ringWritten()   { b.ring(b.written) }

func (b *bell) ring(local chan struct{}) {
	signal(local) // a relay that is about to start may need it too
	if b.relays.Load() == 0 && b.notifier != nil && b.unsent.Add(1) == 1 {
		go b.notify()
	}
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// notifyGap bounds the rate of notifications from one process.
const notifyGap = 10 * time.Millisecond

// notify runs outside the business transaction, because PostgreSQL commits
// notifying transactions one at a time.
func (b *bell) notify() {
	for covered := b.unsent.Load(); covered > 0; covered = b.unsent.Add(-covered) {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		_ = b.notifier.Notify(ctx, b.engine.Pool(), b.channel())
		cancel()
		time.Sleep(notifyGap)
	}
}

// listen passes on other processes' rings until ctx ends.
func (b *bell) listen(ctx context.Context) {
	for failures := 1; b.notifier != nil; failures++ {
		err := b.notifier.Listen(ctx, b.engine.Pool(), b.channel(), func() {
			failures = 1
			signal(b.written)
		})
		if errors.Is(err, errors.ErrUnsupported) || !backoff.Sleep(ctx, backoff.Delay(failures, time.Second, time.Minute)) {
			return
		}
	}
}
