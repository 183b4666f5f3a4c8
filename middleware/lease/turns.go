package lease

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/wire/subscription"
	"github.com/oncemill/oncemill/middleware/internal/stack"
)

// turns lets one try of each key run in this process at a time. The lease alone would not:
// it can be lost while its handler, which Go cannot stop, is still at the effect.
type turns struct {
	// taken holds a *turn for each oncemill.Key that has one.
	taken sync.Map
}

type turn struct {
	of    *turns
	key   oncemill.Key
	ended chan struct{}
	// hung is set once the turn belongs to a call that was left running.
	hung atomic.Bool
}

// take waits for the key's turn until giveUp, or until the message's subscription begins to close.
func (t *turns) take(m *stack.Message, giveUp time.Time) (*turn, error) {
	mine := &turn{of: t, key: m.Key, ended: make(chan struct{})}
	for {
		other, busy := t.taken.LoadOrStore(m.Key, mine)
		if !busy {
			return mine, nil
		}
		if err := other.(*turn).await(m, giveUp); err != nil {
			return nil, err
		}
	}
}

func (t *turn) await(m *stack.Message, giveUp time.Time) error {
	ctx, cancel := subscription.UntilClosing(m.Ctx)
	defer cancel()
	select {
	case <-t.ended:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("%w: %w", ErrHeld, ctx.Err())
	case <-time.After(time.Until(giveUp)):
	}
	if t.hung.Load() { // that uses an attempt, so a call that never returns ends as a dead letter
		return stack.ErrHung
	}
	return ErrHeld
}

func (t *turn) end() {
	t.of.taken.Delete(t.key)
	close(t.ended)
}
