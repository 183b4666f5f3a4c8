package outbox

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/outboxdb"
)

// tally collects what became of some lanes, and writes that to the table.
type tally struct {
	*batch

	mu sync.Mutex
	// next is what is left of the lanes whose head was confirmed.
	next     []lane
	done     []int64
	untried  []int64
	failures []failure
	// asideKeys is the keys under which rows are known to be set aside.
	asideKeys map[string]bool
}

type failure struct {
	verdict
	row *outboxdb.Row
	err error
}

func (t *tally) confirmed(lanes []lane, msgs []*message.Message, took time.Duration) {
	t.run.health.confirmed(lanes[0][0].Topic)
	for i, l := range lanes {
		t.observe(oncemill.Event{Kind: oncemill.EventPublished, Message: msgs[i], Duration: took}, l[0])
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, l := range lanes {
		t.done = append(t.done, l[0].ID)
	}
	t.advance(lanes)
}

// advance queues what follows the first row of each lane. t.mu must be held.
func (t *tally) advance(lanes []lane) {
	for _, l := range lanes {
		if len(l) > 1 {
			t.next = append(t.next, l[1:])
		}
	}
}

func (t *tally) skipped(lanes []lane) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, l := range lanes {
		t.untried = append(t.untried, l.ids()...)
	}
}

func (t *tally) failed(lanes []lane, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, l := range lanes {
		t.failures = append(t.failures, failure{t.run.health.failed(l[0], err, time.Now()), l[0], err})
		t.untried = append(t.untried, l[1:].ids()...)
	}
}

func (t *tally) observe(e oncemill.Event, row *outboxdb.Row) {
	if e.Message == nil {
		// A call that was left behind may still be using the one it was given.
		e.Message, _ = row.Message()
	}
	e.Key, e.Topic, e.Count = oncemill.Key{BizType: row.BizType, BizID: row.BizID}, row.Topic, 1
	t.run.box.engine.Observe(t.run.recording, e)
}

// settle may fail without harm: the lease runs out, and the rows go again.
func (t *tally) settle() {
	ctx := t.run.recording
	if err := errors.Join(t.lease.Done(ctx, t.done), t.settleFailures(ctx), t.lease.Hold(ctx, t.untried)); err != nil {
		t.run.box.engine.Logger().WarnContext(ctx, "relay cannot update the outbox, so some messages may be sent again", "error", err)
	}
}

func (t *tally) settleFailures(ctx context.Context) error {
	type alike struct {
		verdict
		topic, err string
	}
	log := t.run.box.engine.Logger()
	groups := map[alike]lane{}
	for _, f := range t.failures {
		t.observe(oncemill.Event{Kind: oncemill.EventPublishFailed, Err: f.err}, f.row)
		if !f.park {
			key := alike{f.verdict, f.row.Topic, f.err.Error()}
			groups[key] = append(groups[key], f.row)
			continue
		}
		parked, err := t.lease.Park(ctx, f.row.ID, f.err)
		if err != nil {
			return err
		}
		if parked {
			log.ErrorContext(ctx, "outbox row parked", "id", f.row.ID, "topic", f.row.Topic, "bizId", f.row.BizID, "key", f.row.Key, "error", f.err)
			t.observe(oncemill.Event{Kind: oncemill.EventPublishParked, Err: f.err}, f.row)
		}
	}
	for key, rows := range groups {
		log.WarnContext(ctx, "publish failed, and will be tried again", "topic", key.topic, "messages", len(rows), "error", key.err)
		if err := t.lease.Postpone(ctx, rows.ids(), t.run.health.pause(key.failures), key.attemptsUsed, errors.New(key.err)); err != nil {
			return err
		}
	}
	return nil
}
