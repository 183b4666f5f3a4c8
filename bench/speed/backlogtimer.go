package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
)

// backlogTimer times a backlog from when its first message is picked up until each has
// been dealt with, which leaves out connecting and joining a group.
type backlogTimer struct {
	want  int
	begun sync.Once
	watch stopwatch
	ended chan struct{}

	// busy is held for reading while a message is dealt with.
	busy   sync.RWMutex
	closed bool

	mu   sync.Mutex
	seen map[string]struct{}
	got  sample
	err  error
}

func newBacklogTimer(want int) *backlogTimer {
	return &backlogTimer{want: want, ended: make(chan struct{}), seen: make(map[string]struct{}, want)}
}

var errRoundOver = errors.New("the round is over")

// count deals with one message by calling handle. An error ends the round.
func (t *backlogTimer) count(id string, handle func() error) error {
	t.busy.RLock()
	defer t.busy.RUnlock()
	if t.closed {
		return errRoundOver
	}
	t.begun.Do(func() { t.watch = startWatch() })
	err := handle()
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.err != nil || len(t.seen) == t.want {
		return err
	}
	if t.seen[id], t.err = struct{}{}, err; err != nil || len(t.seen) == t.want {
		t.got = t.watch.stop(t.want)
		close(t.ended)
	}
	return err
}

func (t *backlogTimer) wait(ctx context.Context) (sample, error) {
	select {
	case <-t.ended:
		return t.got, t.err
	case <-ctx.Done():
		t.mu.Lock()
		defer t.mu.Unlock()
		return sample{}, fmt.Errorf("%d of %d messages came: %w", len(t.seen), t.want, ctx.Err())
	}
}

// close waits for the messages being dealt with, and refuses any more. RocketMQ's
// push consumer does neither when it shuts down, and a repeat that came after
// the tables were emptied would be applied in the next round.
func (t *backlogTimer) close() {
	t.busy.Lock()
	defer t.busy.Unlock()
	t.closed = true
}
