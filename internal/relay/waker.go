package relay

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/oncemill/oncemill/internal/backoff"
	"github.com/oncemill/oncemill/internal/tables"
)

// Waker tells an idle relay to look at the table now. It only saves time: if a
// wake-up is lost, the relay's next poll finds the rows.
//
// It wakes the relays of its own outbox. If none is running, it notifies other
// processes, where the database can do that.
type Waker struct {
	table *tables.Outbox
	// committed is signalled when rows are there to see, and written when they will be soon.
	committed, written chan struct{}
	// localRelays counts this outbox's running relays.
	localRelays atomic.Int32
	// unsent counts the wake-ups that no notification has covered yet.
	unsent atomic.Int64
}

// NewWaker returns a waker for the relays of table.
func NewWaker(table *tables.Outbox) *Waker {
	return &Waker{table: table, committed: make(chan struct{}, 1), written: make(chan struct{}, 1)}
}

// RowsCommitted says that the table has rows that may be published.
func (w *Waker) RowsCommitted() { w.wake(w.committed) }

// RowsWritten says that rows were added in a transaction whose commit we will not see.
func (w *Waker) RowsWritten() { w.wake(w.written) }

func (w *Waker) wake(local chan struct{}) {
	signal(local) // even with no relay running, since one may be about to start
	if w.localRelays.Load() == 0 && w.table.CanNotify() && w.unsent.Add(1) == 1 {
		go w.notify()
	}
}

// signal never waits. Signals that nobody has taken yet count as one.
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
func (w *Waker) notify() {
	for covered := w.unsent.Load(); covered > 0; covered = w.unsent.Add(-covered) {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		_ = w.table.Notify(ctx)
		cancel()
		time.Sleep(notifyGap)
	}
}

// listen passes on other processes' notifications until ctx ends.
func (w *Waker) listen(ctx context.Context) {
	for failures := 1; ; failures++ {
		err := w.table.Listen(ctx, func() {
			failures = 1
			signal(w.written)
		})
		if errors.Is(err, errors.ErrUnsupported) || !backoff.Sleep(ctx, backoff.Delay(failures, time.Second, time.Minute)) {
			return
		}
	}
}
