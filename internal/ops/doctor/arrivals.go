package doctor

// A consumer whose handler hangs, or whose subscription is broken, leaves its messages in the
// broker and nothing in its own tables. Only the sent log shows that it should have had some.

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/oncemill/oncemill/internal/ops/display"
	"github.com/oncemill/oncemill/internal/ops/reconcile"
	"github.com/oncemill/oncemill/internal/tables"
)

// appliedLag is how far the registry's time of the last message may trail the truth, since a heartbeat stores it.
const appliedLag = 30 * time.Second

func (c *checks) arrivals(ctx context.Context) (string, error) {
	var unknown []string
	for _, consumer := range c.Consumers.Value {
		// The other states have a finding of their own, or expect no messages.
		if state := c.StateOf(consumer); state != StateRunning && state != StateIdle && state != StateNotSeen {
			continue
		}
		known := false
		for _, producer := range c.all {
			if !producer.sends(consumer.Topic) {
				continue
			}
			known = true
			if err := c.compare(ctx, producer, consumer); err != nil {
				return "", err
			}
		}
		if !known {
			unknown = append(unknown, display.Text(consumer.Name).String())
		}
	}
	if len(unknown) > 0 {
		if c.Routes.Err != nil {
			return "", c.Routes.Err
		}
		c.add(Finding{Level: OK, Unchecked: true}, fmt.Sprintf("whether messages reach %s is unknown, because no outbox here has sent to the topic; "+
			"if another service publishes it, add that database with --consumer-db or Config.Others", some(unknown)), "")
	}
	return "no consumer lacks its topic's latest messages", c.Consumers.Err
}

// sends reports whether the topic is one of this database's outbox. It has a route from its first message on.
func (v *Vitals) sends(topic string) bool {
	return v.Route(topic).Broker != "" || slices.ContainsFunc(v.Outbox.Value, func(b tables.TopicBacklog) bool { return b.Topic == topic })
}

func (c *checks) compare(ctx context.Context, producer *Vitals, consumer tables.Consumer) error {
	log, own := producer.tables.Layout(), c.tables.Layout()
	if err := cmp.Or(producer.may(log.Sent(), log.SentTotal()), c.may(own.Records[0].Name, own.Waiting(), own.DeadLetters(), own.History())); err != nil {
		return err
	}
	name, topic := display.Text(consumer.Name), display.Text(consumer.Topic)
	completeFrom, err := producer.tables.Sent.CompleteFrom(ctx)
	if err != nil {
		return err
	}
	// A relay that starts while we read sets that time to about now.
	if completeFrom.After(producer.Now.Value.Add(5 * time.Second)) {
		c.add(Finding{Level: OK, Unchecked: true, Consumer: name, Topic: topic},
			fmt.Sprintf("whether messages reach %s is unknown, because a relay has the sent log switched off", name), "")
		return nil
	}
	if !c.IsLate(consumer.CreatedAt) {
		return nil // it has not had the time to catch up
	}
	tail, err := reconcile.CheckTail(ctx, producer.Engine, c.Engine, consumer.Name, c.Consumers.Value, c.maxLag)
	switch {
	case err != nil:
		return err
	case tail.Unreconcilable != "":
		return c.compareTimes(ctx, producer, consumer, tail.Unreconcilable)
	case tail.Missing == 0:
		return nil
	}

	f := Finding{Level: Fail, Kind: Stuck, Consumer: name, Topic: topic, BizID: display.Text(tail.First.Key.BizID), Since: tail.First.SentAt}
	if tail.Cut && !c.appliedLately(consumer) {
		first, err := firstSentAfter(ctx, producer, consumer)
		if err != nil {
			return err
		} else if !first.IsZero() && first.Before(f.Since) {
			f.Since = first
		}
	}
	f.Unreached = tables.Amount{N: tail.Missing, AtLeast: tail.Cut}
	lacks := fmt.Sprintf("%s sent to %s, the oldest %s ago", count(f.Unreached, "message"), topic, producer.age(f.Since))
	orLost := fmt.Sprintf("; if the broker no longer has them, run oncemill reconcile --topic %s --resend", topic)
	switch state := c.StateOf(consumer); {
	case tail.LastSentAt.Before(consumer.CreatedAt) && !c.appliedLately(consumer):
		f.Level, f.Kind = Warn, MaybeStuck
		c.add(f, fmt.Sprintf("%s has no trace of %s; they were sent before it first ran, so the broker may not have kept them for it", name, lacks),
			"if it needs them, "+lookForHang+orLost)
		return nil
	case state == StateNotSeen:
		f.Kind = NotSeen
		c.add(f, fmt.Sprintf("no process has run %s for %s, and it lacks %s", name, c.age(LastSeen(consumer)), lacks), startConsumer(consumer))
	case c.appliedLately(consumer):
		f.Level, f.Kind = Warn, Behind
		c.add(f, fmt.Sprintf("%s is applying messages, but has not reached %s", name, lacks),
			"let it catch up, or run more processes; if the same message stays the oldest, look in its log for a handler that hangs, which may be another that shares its pool"+orLost)
	case state == StateIdle:
		c.add(f, fmt.Sprintf("%s gives no sign of life, and has no trace of %s", name, lacks), startConsumer(consumer)+", or if it runs, "+lookForHang+orLost)
	default:
		c.add(f, fmt.Sprintf("%s is running, but applies nothing, and has no trace of %s", name, lacks), lookForHang+orLost)
	}
	c.unreached[consumer.Name] = true
	return nil
}

const lookForHang = "look in its log for a handler that hangs or a lost connection to the broker, and restart it"

func (c *checks) appliedLately(consumer tables.Consumer) bool {
	return !consumer.AppliedAt.IsZero() && c.Age(consumer.AppliedAt) <= max(c.maxLag, appliedLag)
}

// firstSentAfter returns when the topic first got a message after the consumer's last, or zero if it has had none.
func firstSentAfter(ctx context.Context, producer *Vitals, consumer tables.Consumer) (time.Time, error) {
	after := later(consumer.AppliedAt, later(consumer.CreatedAt, consumer.BeganAt))
	rows, err := producer.tables.Sent.Page(ctx, consumer.Topic, tables.SentPlace{SentAt: after.UnixMilli() + 1}, producer.Now.Value, 1)
	if len(rows) == 0 {
		return time.Time{}, err
	}
	return time.UnixMilli(rows[0].Place.SentAt).UTC(), err
}

// compareTimes is for a consumer whose messages cannot be looked up by their keys. It can only
// suspect, because a duplicate also leaves the time of the last applied message as it was.
func (c *checks) compareTimes(ctx context.Context, producer *Vitals, consumer tables.Consumer, obstacle string) error {
	first, err := firstSentAfter(ctx, producer, consumer)
	if err != nil || producer.Age(first) <= max(c.maxLag, appliedLag) {
		return err
	}
	name, topic := display.Text(consumer.Name), display.Text(consumer.Topic)
	kept := slices.ContainsFunc(c.Waiting.Value, func(w tables.ConsumerWaits) bool { return w.Consumer == consumer.Name }) ||
		slices.ContainsFunc(c.Letters.Value, func(l tables.ConsumerRows) bool { return l.Consumer == consumer.Name && l.Last.After(first) })
	// One with no poller stores the time of a message only when the next arrives.
	if kept || !consumer.TakesWaiting() || !consumer.Alive() {
		c.add(Finding{Level: OK, Unchecked: true, Consumer: name, Topic: topic}, fmt.Sprintf("whether messages reach %s is unknown, because %s", name, obstacle), "")
		return nil
	}
	c.add(Finding{Level: Warn, Kind: MaybeStuck, Consumer: name, Topic: topic, Since: first},
		fmt.Sprintf("%s has applied nothing since a message was sent to %s %s ago; that may have been a duplicate, which cannot be told because %s", name, topic, producer.age(first), obstacle),
		lookForHang)
	return nil
}
