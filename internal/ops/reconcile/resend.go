package reconcile

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/ops/display"
	"github.com/oncemill/oncemill/internal/tables"
)

// Hindrance says why a missing message is not sent again. It is empty if nothing is in the way.
type Hindrance string

// The hindrances. Each completes "not sent again, because".
const (
	Erased       Hindrance = "it was erased"
	OnlyIDs      Hindrance = "the log has kept only its ids"
	WouldDouble  Hindrance = "another consumer may have applied it, and has no record left to stop a repeat"
	InOutbox     Hindrance = "it is in the outbox already"
	JustSent     Hindrance = "it was last sent within the grace"
	NobodyToTake Hindrance = "the consumers that miss it are paused or not running"
	LeftTheLog   Hindrance = "it has just been trimmed or erased"
)

// handleMissing takes a page's missing operations, in the order of sending.
func (r *run) handleMissing(ctx context.Context, lost []*operation) error {
	if len(lost) == 0 {
		return nil
	}
	r.report.Missing += int64(len(lost))
	if err := r.findHindrances(ctx, lost); err != nil {
		return err
	}
	if r.Resend {
		if err := r.resend(ctx, lost); err != nil {
			return fmt.Errorf("put missing messages into the outbox: %w", err)
		}
	}
	for _, op := range lost {
		if op.hindrance != "" {
			r.report.Hindered[op.hindrance]++
		} else {
			for _, c := range op.unwantedBy {
				c.revived++
			}
		}
		if r.OnMissing == nil {
			continue
		}
		row := &op.source.Row
		m := Message{Topic: r.Topic, Key: op.key, MessageID: row.MessageID, OrderingKey: row.OrderingKey, SentAt: op.firstSent(), Hindrance: op.hindrance}
		for _, c := range op.missedBy {
			m.Consumers = append(m.Consumers, c.report.Name)
		}
		if err := r.OnMissing(m); err != nil {
			return err
		}
	}
	return nil
}

func (r *run) findHindrances(ctx context.Context, lost []*operation) error {
	// A message goes to every group of its topic, so those that were not asked for matter too.
	for _, c := range r.consumers {
		if c.asked || c.report.Unreconcilable != "" {
			continue
		}
		verdicts, err := c.judge(ctx, lost, r.now, 0)
		if err != nil {
			return err
		}
		for i, v := range verdicts {
			lost[i].noteForResend(c, v)
		}
	}
	if err := r.findOnTheirWay(ctx, lost); err != nil {
		return fmt.Errorf("look for messages that have been sent again: %w", err)
	}
	for _, op := range lost {
		switch {
		case op.erased:
			op.hindrance = Erased
		case op.source.Content != tables.SentWhole:
			op.hindrance = OnlyIDs
		case op.unguarded:
			op.hindrance = WouldDouble
		case op.hindrance != "":
		case op.lastSentAt > r.now.Add(-r.Grace).UnixMilli():
			op.hindrance = JustSent
		case r.unattended && !slices.ContainsFunc(op.missedBy, func(c *consumer) bool { return !c.report.Stopped }):
			op.hindrance = NobodyToTake
		}
	}
	return nil
}

// findOnTheirWay reads the outbox, and then the log again, so that it cannot overlook a row
// that the relay moves from one to the other meanwhile.
func (r *run) findOnTheirWay(ctx context.Context, lost []*operation) error {
	byKey := make(map[oncemill.Key]*operation, len(lost))
	var ids, orderingKeys []string
	for _, op := range lost {
		row := &op.source.Row
		byKey[op.key], ids, orderingKeys = op, append(ids, op.key.BizID), append(orderingKeys, row.OrderingKey, row.AsideKey())
	}
	log := r.producer.Tables().Sent
	if l := r.producer.Tables().Layout(); l.MayRead(l.Outbox()) {
		err := log.Unsent(ctx, r.Topic, orderingKeys, func(row *tables.OutboxRow) {
			if key, replay := keyIn(row); byKey[key] != nil && !replay {
				byKey[key].hindrance = InOutbox
			}
		})
		if err != nil {
			return err
		}
	}
	last := lost[len(lost)-1].place
	return log.Elsewhere(ctx, r.Topic, ids, tables.SentPlace{SentAt: math.MinInt64}, last, func(row *tables.LoggedRow) {
		if key, replay := keyIn(&row.Row); byKey[key] != nil && !replay {
			byKey[key].add(row)
		}
	})
}

func (c *consumer) resendRisk() string {
	switch {
	case c.row.Keying == tables.KeyedInRedis:
		return "its leases are in Redis, and it acts again on any message whose mark has expired there"
	case c.row.Keying != tables.KeyedAsSent:
		return "it has keys of its own, and if those are offsets it APPLIES THE MESSAGES AGAIN"
	case c.revived > 0:
		return "it will also run " + display.Count(c.revived, "message") + " that it had discarded, or that came before it began"
	}
	return ""
}

func (r *run) resend(ctx context.Context, lost []*operation) error {
	var rows []tables.Resend
	for _, op := range lost {
		if op.hindrance != "" {
			continue
		}
		// Another program may have left the id to the payload. The copy gets it as a column,
		// by which the next run finds the copy, unless that would change the key.
		row := op.source.Row
		row.BizID = op.key.BizID
		if key, _ := keyIn(&row); key != op.key {
			row.BizID = op.source.Row.BizID
		}
		rows = append(rows, tables.Resend{ID: op.source.Place.ID, BizID: row.BizID, WrittenAt: op.written})
	}
	if len(rows) == 0 {
		return nil
	}
	var passedOver []int64
	err := r.producer.Maintain(ctx, func(ctx context.Context, tx *engine.Tx) (err error) {
		passedOver, err = r.producer.Tables().Sent.Resend(ctx, tx, rows)
		return err
	})
	if err != nil {
		return err
	}
	r.report.Resent += int64(len(rows) - len(passedOver))
	for _, op := range lost {
		if slices.Contains(passedOver, op.source.Place.ID) {
			op.hindrance = LeftTheLog
		}
	}
	return nil
}
