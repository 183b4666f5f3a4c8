package relay

import (
	"context"
	"errors"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill"
)

// A wave carries one row of each ordering key, so a key with a backlog would cost a round
// trip for each row. Some of our adapters can instead send many rows of one key in a request
// that the broker cannot store with a gap in it (wire.PublishBurst). That is a burst.

// burst is the first rows of a queue, to be sent in one request.
type burst struct {
	queue queue
	// msgs has a message for each of those rows.
	msgs []*message.Message
}

// formBursts returns the bursts of the next wave, and the queues that send only their
// first row in it. It runs between waves.
//
// Each burst is a request of its own, whereas first rows share requests. So a burst must
// have more rows than there are queues. Then bursts take fewer round trips than waves
// would, even if the broker answers them one after another.
func (d *delivery) formBursts(ctx context.Context, queues []queue) (bursts []burst, others []queue) {
	if !d.broker.publisher.hasBursts() || time.Now().UnixMilli() < d.broker.noBurstsUntil.Load() {
		return nil, queues
	}
	for _, q := range queues {
		var msgs []*message.Message
		if rows := q[:min(len(q), d.maxBurst)]; len(rows) > len(queues) {
			msgs = messagesBoundAlike(ctx, rows)
		}
		if len(msgs) > len(queues) {
			bursts = append(bursts, burst{q, msgs})
		} else {
			others = append(others, q)
		}
	}
	return bursts, others
}

// messagesBoundAlike returns the messages of the first rows that go to the same place in
// the broker, which the topic and the key header decide. In rows that another program
// inserted, that header can be empty, or differ from row to row.
func messagesBoundAlike(ctx context.Context, rows queue) (msgs []*message.Message) {
	for _, row := range rows {
		msg, err := row.Message()
		if err != nil || row.Topic != rows[0].Topic {
			break
		}
		key := msg.Metadata[oncemill.MetadataKey]
		if key == "" || (len(msgs) > 0 && key != msgs[0].Metadata[oncemill.MetadataKey]) {
			break
		}
		msg.SetContext(ctx)
		msgs = append(msgs, msg)
	}
	return msgs
}

// publishBurst publishes b, or as much of it as fits in a request, and notes the result.
func (d *delivery) publishBurst(ctx context.Context, b burst) {
	start := time.Now()
	sent, err := d.broker.publisher.publishBurst(ctx, b.queue[0].Topic, b.msgs)
	switch {
	case err == nil:
		d.noteConfirmed(b.queue[:sent], b.msgs, time.Since(start))
		d.advance([]queue{b.queue}, sent)
	case errors.Is(err, errNotTried):
		d.noteUntried([]queue{b.queue})
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		// The link may be too slow for so many rows in one lease, and yet carry one at a time.
		d.broker.noBurstsUntil.Store(time.Now().Add(2 * d.run.cfg.Lease).UnixMilli())
		d.noteFailed([]queue{b.queue}, err)
	case isOutage(err):
		d.noteFailed([]queue{b.queue}, err)
	default:
		// The burst is too large, or one of its rows is bad. The next waves try half as many
		// rows, and half again, so a row is blamed only when it has been refused alone.
		d.mu.Lock()
		d.maxBurst = min(d.maxBurst, len(b.msgs)/2)
		d.mu.Unlock()
		// The lease may have no time for those waves, and the next would start from the same
		// burst. Sending the first row now means that every lease gets somewhere.
		d.publishFirstRows(ctx, b.queue[0].Topic, []queue{b.queue})
	}
}
