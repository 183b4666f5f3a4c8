package outbox

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/outboxdb"
	"github.com/oncemill/oncemill/internal/wire"
)

// batch is the rows of one lease.
type batch struct {
	run   *relayRun
	lease outboxdb.Lease
	// leased is from before the lease began, so it ends no sooner than we think.
	leased time.Time
	lanes  []lane
	// asideAtLease is the keys under which rows were set aside, read after the lease began.
	asideAtLease map[string]bool
}

// deliver publishes and settles each topic on its own, so that one which hangs
// keeps no other waiting.
func (b *batch) deliver() {
	ctx, cancel := context.WithDeadline(b.run.publishing, b.leased.Add(b.run.cfg.Lease*3/4))
	defer cancel()
	var wg sync.WaitGroup
	for _, lanes := range byTopic(b.lanes) {
		wg.Go(func() {
			t := &tally{batch: b, asideKeys: maps.Clone(b.asideAtLease)}
			t.publish(ctx, lanes)
			t.settle()
		})
	}
	wg.Wait()
}

// publish sends waves, each of the next row of every lane that has not failed.
// Two rows of a key are never under way together: the second might overtake.
func (t *tally) publish(ctx context.Context, lanes []lane) {
	r := t.run
	for first := true; len(lanes) > 0; first = false {
		if r.running.Err() != nil || (!first && time.Since(t.leased) > r.cfg.Lease/4) {
			break
		}
		var wg sync.WaitGroup
		for topic, group := range byTopic(t.followAside(lanes)) {
			for chunk := range slices.Chunk(group, (len(group)-1)/r.cfg.Concurrency+1) {
				wg.Go(func() { t.publishHeads(ctx, topic, chunk) })
			}
		}
		wg.Wait()
		lanes, t.next = t.next, nil
	}
	t.skipped(lanes)
}

// errNotTried means that a call was never made.
var errNotTried = errors.New("not tried")

func (t *tally) publishHeads(ctx context.Context, topic string, lanes []lane) {
	start := time.Now()
	msgs, err := heads(ctx, lanes)
	if err == nil {
		err = t.run.call(ctx, topic, msgs)
	}
	switch {
	case err == nil:
		t.confirmed(lanes, msgs, time.Since(start))
	case errors.Is(err, errNotTried):
		t.skipped(lanes)
	case errors.Is(err, wire.ErrNoGroup):
		t.noGroup(lanes, err)
	case len(lanes) == 1 || isOutage(err):
		t.failed(lanes, err)
	default:
		// One message may have spoilt the call. Some may now go twice.
		for i := range lanes {
			t.publishHeads(ctx, topic, lanes[i:i+1])
		}
	}
}

func heads(ctx context.Context, lanes []lane) ([]*message.Message, error) {
	msgs := make([]*message.Message, len(lanes))
	for i, l := range lanes {
		msg, err := l[0].Message()
		if err != nil {
			return nil, oncemill.Permanent(err)
		}
		msg.SetContext(ctx)
		msgs[i] = msg
	}
	return msgs, nil
}

// call returns when ctx ends, even if the publisher does not. A call left
// behind keeps its turn, which bounds their number.
func (r *Relay) call(ctx context.Context, topic string, msgs []*message.Message) error {
	if ctx.Err() != nil {
		return errNotTried
	}
	leave, ok := r.calls.enter(ctx, topic)
	if !ok {
		return errNotTried
	}
	result := make(chan error, 1)
	go func() {
		defer func() {
			if p := recover(); p != nil {
				result <- fmt.Errorf("the publisher panicked: %v", p)
			}
			leave()
		}()
		result <- r.pub.Publish(topic, msgs...)
	}()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return fmt.Errorf("the broker did not confirm in time: %w", ctx.Err())
	}
}
