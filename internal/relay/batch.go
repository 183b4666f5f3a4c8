package relay

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/tables"
	"github.com/oncemill/oncemill/internal/wire"
)

// batch is the rows of one lease that go to one broker.
type batch struct {
	broker *broker
	run    *run
	lease  tables.OutboxLease
	// leasedAt is from before the lease began, so the lease ends no sooner than we think.
	leasedAt time.Time
	queues   []queue
	// asideKeys is the aside keys that have rows, read after the lease began.
	asideKeys map[string]bool
}

// deliver publishes and records each topic on its own, so that one which hangs keeps
// no other waiting. The last quarter of the lease is left for recording.
func (b *batch) deliver() {
	ctx, cancel := context.WithDeadline(b.run.publishing, b.leasedAt.Add(b.run.cfg.Lease*3/4))
	defer cancel()
	var wg sync.WaitGroup
	for _, queues := range byTopic(b.queues) {
		wg.Go(func() {
			d := &delivery{run: b.run, broker: b.broker, lease: b.lease, leasedAt: b.leasedAt, asideKeys: maps.Clone(b.asideKeys), maxBurst: b.run.cfg.BatchSize}
			d.publish(ctx, queues)
			d.record()
		})
	}
	wg.Wait()
}

// delivery is the queues of a batch that begin with the same topic. It publishes
// them, notes what became of each row, and at the end records that in the table.
type delivery struct {
	run      *run
	broker   *broker
	lease    tables.OutboxLease
	leasedAt time.Time

	// mu guards the rest while a wave is under way.
	mu sync.Mutex
	// nextWave is what is left of the queues that go on after this wave.
	nextWave  []queue
	confirmed []*tables.OutboxRow
	untried   []int64
	failures  []failure
	// asideKeys is the aside keys that are known to have rows.
	asideKeys map[string]bool
	// maxBurst is the most rows of a burst. It shrinks when the broker refuses one.
	maxBurst int
}

type failure struct {
	row     *tables.OutboxRow
	err     error
	verdict verdict
}

// publish sends the queues in waves. A wave is the first row of every queue that has
// not failed. Two rows of a queue are under way together only in a burst (burst.go).
// Otherwise the second might land while the first fails.
func (d *delivery) publish(ctx context.Context, queues []queue) {
	r := d.run
	for first := true; len(queues) > 0; first = false {
		if r.running.Err() != nil || (!first && time.Since(d.leasedAt) > r.cfg.Lease/4) {
			break
		}
		var wave sync.WaitGroup
		bursts, others := d.formBursts(ctx, d.followAside(queues))
		for _, b := range bursts {
			wave.Go(func() { d.publishBurst(ctx, b) })
		}
		for topic, ofTopic := range byTopic(others) {
			for chunk := range slices.Chunk(ofTopic, (len(ofTopic)-1)/r.cfg.Concurrency+1) {
				wave.Go(func() { d.publishFirstRows(ctx, topic, chunk) })
			}
		}
		wave.Wait()
		queues, d.nextWave = d.nextWave, nil
	}
	d.noteUntried(queues)
}

// publishFirstRows publishes the first row of each queue in one call, and notes the result.
func (d *delivery) publishFirstRows(ctx context.Context, topic string, queues []queue) {
	start := time.Now()
	msgs, err := firstMessages(ctx, queues)
	if err == nil {
		err = d.broker.publisher.publish(ctx, topic, msgs)
	}
	switch {
	case err == nil:
		d.noteConfirmed(firstRows(queues), msgs, time.Since(start))
		d.advance(queues, 1)
	case errors.Is(err, errNotTried):
		d.noteUntried(queues)
	case errors.Is(err, wire.ErrNoGroup):
		d.noteNoGroup(queues, err)
	case len(queues) == 1 || isOutage(err):
		d.noteFailed(queues, err)
	default:
		// One message may have spoilt the call, so each is tried alone. Some may now go twice.
		for i := range queues {
			d.publishFirstRows(ctx, topic, queues[i:i+1])
		}
	}
}

func firstMessages(ctx context.Context, queues []queue) ([]*message.Message, error) {
	msgs := make([]*message.Message, len(queues))
	for i, q := range queues {
		msg, err := q[0].Message()
		if err != nil {
			return nil, oncemill.Permanent(err)
		}
		msg.SetContext(ctx)
		msgs[i] = msg
	}
	return msgs, nil
}

// noteConfirmed notes that the broker has the rows, which are of one topic and were sent as msgs.
func (d *delivery) noteConfirmed(rows []*tables.OutboxRow, msgs []*message.Message, took time.Duration) {
	d.run.health.confirmed(rows[0].Topic)
	for i, row := range rows {
		d.observe(oncemill.Event{Kind: oncemill.EventPublished, Message: msgs[i], Duration: took}, row)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.confirmed = append(d.confirmed, rows...)
}

// advance passes what follows the first n rows of each queue to the next wave.
func (d *delivery) advance(queues []queue, n int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, q := range queues {
		if len(q) > n {
			d.nextWave = append(d.nextWave, q[n:])
		}
	}
}

// noteUntried ends the queues with none of their rows published.
func (d *delivery) noteUntried(queues []queue) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, q := range queues {
		d.untried = append(d.untried, idsOf(q)...)
	}
}

// noteFailed ends the queues, because the first row of each has failed.
func (d *delivery) noteFailed(queues []queue, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, q := range queues {
		d.failures = append(d.failures, failure{q[0], err, d.run.health.failed(q[0], err, time.Now())})
		d.untried = append(d.untried, idsOf(q[1:])...)
	}
}

// record removes the confirmed rows, postpones or parks the failed ones, and gives back
// the rest. If that fails nothing is lost: the lease runs out, and the rows go again.
func (d *delivery) record() {
	ctx := d.run.recording
	if err := errors.Join(d.recordConfirmed(ctx), d.recordFailures(ctx), d.lease.GiveBack(ctx, d.untried)); err != nil {
		d.run.log.WarnContext(ctx, "relay cannot update the outbox, so some messages may be sent again", "error", err)
	}
}

func (d *delivery) recordConfirmed(ctx context.Context) error {
	if d.run.cfg.Log.Off {
		return d.lease.Delete(ctx, idsOf(d.confirmed))
	}
	return d.lease.MoveToLog(ctx, d.confirmed, d.broker.name, d.run.cfg.Log.content())
}

func (d *delivery) recordFailures(ctx context.Context) error {
	// Rows that failed alike share one statement and one line of the log.
	type alike struct {
		verdict    verdict
		topic, err string
	}
	postponed := map[alike][]int64{}
	for _, f := range d.failures {
		d.observe(oncemill.Event{Kind: oncemill.EventPublishFailed, Err: f.err}, f.row)
		if !f.verdict.park {
			how := alike{f.verdict, f.row.Topic, f.err.Error()}
			postponed[how] = append(postponed[how], f.row.ID)
			continue
		}
		parked, err := d.lease.Park(ctx, f.row.ID, f.err)
		if err != nil {
			return err
		}
		if parked {
			d.run.log.ErrorContext(ctx, "outbox row parked", "id", f.row.ID, "topic", f.row.Topic, "bizId", f.row.BizID, "key", f.row.OrderingKey, "error", f.err)
			d.observe(oncemill.Event{Kind: oncemill.EventPublishParked, Err: f.err}, f.row)
		}
	}
	for how, ids := range postponed {
		d.run.log.WarnContext(ctx, "publish failed, and will be tried again", "topic", how.topic, "messages", len(ids), "error", how.err)
		if err := d.lease.Postpone(ctx, ids, d.run.health.pause(how.verdict.failures), how.verdict.attemptsUsed, errors.New(how.err)); err != nil {
			return err
		}
	}
	return nil
}

func (d *delivery) observe(e oncemill.Event, row *tables.OutboxRow) {
	if e.Message == nil {
		// This is a new copy, because a call that was left behind may still be using the one it was given.
		e.Message, _ = row.Message()
	}
	e.Key, e.Topic, e.Count = oncemill.Key{BizType: row.BizType, BizID: row.BizID}, row.Topic, 1
	d.run.observe(d.run.recording, e)
}
