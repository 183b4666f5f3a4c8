package reconcile

import (
	"context"
	"time"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/tables"
)

// Tail is what one consumer has of a topic's latest messages.
type Tail struct {
	// Unreconcilable is the reason why it has no counts, or empty.
	Unreconcilable   string
	Checked, Missing int64
	// First is the oldest missing message, with only its Key and SentAt.
	First Message
	// LastSentAt is when the newest missing message was sent.
	LastSentAt time.Time
	// Cut is set if the oldest row that was read is missing, so that earlier ones may be too.
	Cut bool
}

// A consumer that keeps up has the last few messages, and then no more are read.
var tailRows = [...]int{20, 500}

// CheckTail judges the latest messages that were sent to a consumer's topic at least grace ago.
// Unlike [Run] it takes a bounded time and stores nothing. registry is all the rows of db's consumers.
func CheckTail(ctx context.Context, producer, db *engine.Engine, name string, registry []tables.Consumer, grace time.Duration) (tail Tail, err error) {
	names := lineage(name, registry)
	c := &consumer{db: db, row: describe(rowOf(name, registry), names, registry), names: names}
	if tail.Unreconcilable = c.row.Keying.Obstacle(); tail.Unreconcilable != "" {
		return tail, nil
	}
	now, err := producer.Now(ctx)
	if err == nil {
		err = c.compareClocks(ctx, producer)
	}
	for _, limit := range tailRows {
		if err != nil {
			break
		}
		if tail, err = c.checkTail(ctx, producer.Tables().Sent, now, grace, limit); tail.Missing == 0 {
			break
		}
	}
	return tail, err
}

func (c *consumer) checkTail(ctx context.Context, log *tables.Sent, now time.Time, grace time.Duration, limit int) (tail Tail, _ error) {
	rows, err := log.Tail(ctx, c.row.Topic, now.Add(-grace), limit)
	if err != nil {
		return tail, err
	}
	var ops []*operation
	byKey := map[oncemill.Key]*operation{}
	for _, row := range rows {
		key, replay, err := KeyOf(ctx, log, row)
		if err != nil {
			return tail, err
		} else if replay {
			continue
		}
		if byKey[key] == nil {
			byKey[key] = &operation{key: key}
			ops = append(ops, byKey[key])
		}
		byKey[key].add(row)
	}
	verdicts, err := c.judge(ctx, ops, now, grace)
	for i, v := range verdicts {
		if v == unidentified {
			continue
		}
		if tail.Checked++; v != missing {
			continue
		}
		tail.LastSentAt = ops[i].firstSent()
		if tail.Missing++; tail.Missing == 1 {
			tail.First, tail.Cut = Message{Key: ops[i].key, SentAt: ops[i].firstSent()}, i == 0 && len(rows) == limit
		}
	}
	if len(ops) > 0 && tail.Checked == 0 {
		tail.Unreconcilable = "the log gives no usable key for its latest messages"
	}
	return tail, err
}
