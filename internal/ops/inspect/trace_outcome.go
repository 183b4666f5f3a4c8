package inspect

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/oncemill/oncemill/internal/ops/display"
	"github.com/oncemill/oncemill/internal/tables"
)

// Journey answers for one message: was it sent, and did every consumer apply it?
type Journey struct {
	BizID       display.Text `json:"bizId"`
	BizType     display.Text `json:"bizType"`
	ExecuteTime int64        `json:"executeTime,omitempty"`
	Topic       display.Text `json:"topic,omitempty"`
	Depth       int          `json:"depth,omitempty"`
	// State is [Sent], [Discarded] or that of an outbox row. It is empty if no database has the producer's side.
	State     State        `json:"state,omitempty"`
	Actor     display.Text `json:"actor,omitempty"`
	Consumers []Outcome    `json:"consumers"`

	began time.Time
}

// Outcome is how a message stands with one consumer.
type Outcome struct {
	Consumer display.Text `json:"consumer"`
	Database display.Text `json:"database,omitempty"`
	State    State        `json:"state"`
	// Actor is who discarded it.
	Actor display.Text `json:"actor,omitempty"`
	Note  string       `json:"note,omitempty"`

	source int
	// ended is zero while the consumer has more to do.
	ended time.Time
}

// Sending says in words whether the message was sent.
func (j Journey) Sending() string {
	switch j.State {
	case "":
		return "no sent log that was read has it"
	case Sent:
		return "sent"
	case Discarded:
		return "not sent, but discarded by " + j.Actor.String()
	default:
		return string(j.State) + ", " + j.State.Meaning()
	}
}

// Remark is what follows the state, if anything.
func (o Outcome) Remark() (remark string) {
	if o.Actor != "" {
		remark = " by " + o.Actor.String()
	}
	if o.Note != "" {
		remark += " (" + o.Note + ")"
	}
	return remark
}

func (j Journey) operation() operation { return operation{j.BizID, j.BizType, j.ExecuteTime} }

// journeys has one for each operation and topic, in the order in which they began.
func (t *tracer) journeys(s story) []Journey {
	var all []Journey
	journeyOf := func(e *Event, topic display.Text) *Journey {
		op := e.operation()
		i := slices.IndexFunc(all, func(j Journey) bool { return j.operation() == op && (j.Topic == topic || topic == "") })
		if i < 0 {
			i, all = len(all), append(all, Journey{
				BizID: op.bizID, BizType: op.bizType, ExecuteTime: op.executeTime, Topic: topic, Depth: e.Depth, Consumers: []Outcome{}, began: e.Time,
			})
		}
		return &all[i]
	}
	for _, e := range s.events {
		if e.Consumer != "" || e.replay || (e.step && e.State != Written && e.State != Sent && e.State != Discarded) {
			continue
		}
		// Once any copy has been sent, the message has.
		if j := journeyOf(e, e.Topic); j.State != Sent && e.State != Written {
			j.State, j.Actor = e.State, e.Actor
		}
	}
	// A track with no topic, such as a lease's, joins any journey of its operation, so those go last.
	for _, withTopic := range []bool{true, false} {
		for _, k := range s.tracks {
			if topic := k.topic(); k.consumer != "" && (topic != "") == withTopic {
				j := journeyOf(k.events[0], topic)
				j.Consumers = append(j.Consumers, k.outcome())
			}
		}
	}
	for i := range all {
		t.addUnseen(&all[i], s)
		slices.SortStableFunc(all[i].Consumers, func(a, b Outcome) int {
			return cmp.Or(cmp.Compare(a.source, b.source), cmp.Compare(a.Consumer, b.Consumer))
		})
	}
	slices.SortStableFunc(all, func(a, b Journey) int { return cmp.Or(cmp.Compare(a.Depth, b.Depth), a.began.Compare(b.began)) })
	return all
}

func (k *track) topic() (topic display.Text) {
	for _, e := range k.events {
		topic = cmp.Or(topic, e.Topic)
	}
	return topic
}

// decisive lists the states that say how a track stands. The first one that it has counts.
var decisive = []State{
	Replaying, DeadLetter, Running, Retrying, TooEarly, Behind, Ready, Replay, Leased,
	Applied, LeaseDone, Imported, Settled, Archived, Discarded, LeaseExpired, LeaseReleased, Holding,
}

func (k *track) find(state State) *Event {
	for _, e := range slices.Backward(k.events) {
		if e.State == state {
			return e
		}
	}
	return nil
}

func (k *track) outcome() Outcome {
	last := k.events[len(k.events)-1]
	o := Outcome{Consumer: k.consumer, Database: last.Database, source: k.source}
	for _, state := range decisive {
		e := k.find(state)
		if e == nil {
			continue
		}
		o.State, o.Actor = state, e.Actor
		switch state {
		case Applied, LeaseDone, Imported, Settled, Archived, Discarded:
			o.ended = e.Time
			if other := k.find(Discarded); other != nil && other.Time.After(e.Time) {
				o.Note = "another message with this key was discarded by " + other.Actor.String()
			}
		default:
			if k.find(Applied) != nil {
				o.Note = "another message with this key was applied"
			}
		}
		return o
	}
	o.State, o.Actor, o.ended = last.State, last.Actor, last.Time
	o.Note = "nothing is stored after that step: it may have been applied under another id, or under a lease that has expired or is in Redis"
	return o
}

// addUnseen adds the registered consumers of a journey's topic that have no trace of its message.
func (t *tracer) addUnseen(j *Journey, s story) {
	if j.Topic == "" || j.State == Discarded {
		return
	}
	for _, r := range t.readers {
		for _, c := range r.consumers {
			name := display.Text(c.Name)
			if c.Topic != string(j.Topic) || c.MergedInto != "" || c.DroppedIn != 0 ||
				slices.ContainsFunc(s.tracks, func(k *track) bool { return k.source == r.index && k.consumer == name && k.operation == j.operation() }) {
				continue
			}
			j.Consumers = append(j.Consumers, Outcome{Consumer: name, Database: r.shownLabel, State: NotSeen, Note: r.whyUnseen(j, c), source: r.index})
		}
	}
}

func (r *reader) whyUnseen(j *Journey, c tables.Consumer) string {
	switch {
	case !r.complete():
		return "not all of its database was read"
	case j.State != Sent && j.State != "":
		return "the message has not left the outbox"
	case c.Keying != tables.KeyedAsSent:
		return "it may have applied the message all the same: " + c.Keying.Obstacle()
	case c.MarksLast > 0 && time.Since(j.began) > c.MarksLast:
		return "it may have applied the message all the same: its leases are kept for only " + c.MarksLast.String()
	case c.BeganAt.Add(-r.clockAhead).After(j.began):
		return "the message is from before the point at which the consumer began"
	case c.State == tables.ConsumerPaused:
		return "the consumer is paused"
	case !c.Alive():
		return "the consumer is not running"
	case c.Slowed:
		return "the consumer is slowed by its breaker"
	case c.CreatedAt.Add(-r.clockAhead).After(j.began):
		return "the consumer was first started after this message"
	}
	return "the consumer is running, so the message may still be with the broker: oncemill reconcile tells whether it is lost"
}

// pauses returns the pauses, and their ends, that kept a consumer from a message of the trace.
func (t *tracer) pauses(ctx context.Context, journeys []Journey) []*Event {
	const latest = 20
	found := make([][]*Event, len(t.readers))
	t.round(ctx, func(ctx context.Context, r *reader) error {
		if !r.mayRead(r.tables.Layout().History(), errUnreadHistory) {
			return nil
		}
		for _, c := range r.consumers {
			waits := r.waitsOf(c.Name, journeys)
			if len(waits) == 0 {
				continue
			}
			entries, err := r.tables.History.Pauses(ctx, c.Name, latest)
			if err != nil {
				return err
			}
			var resume *Event
			for _, entry := range entries {
				e := historyEvent(entry)
				e.source, e.Database = r.index, r.shownLabel
				if e.moveTo(e.Time.Add(-r.clockAhead)); e.State == Resumed {
					resume = &e
					continue
				}
				if slices.ContainsFunc(waits, func(w span) bool {
					return (w.to.IsZero() || e.Time.Before(w.to)) && (resume == nil || resume.Time.After(w.from))
				}) {
					found[r.index] = append(found[r.index], &e)
					if resume != nil {
						found[r.index] = append(found[r.index], resume)
					}
				}
				resume = nil
			}
		}
		return nil
	})
	return slices.Concat(found...)
}

// span has no end if to is zero.
type span struct{ from, to time.Time }

// waitsOf returns the times during which a consumer had a message of the trace before it.
func (r *reader) waitsOf(consumer string, journeys []Journey) (waits []span) {
	for _, j := range journeys {
		for _, o := range j.Consumers {
			if o.source == r.index && string(o.Consumer) == consumer {
				waits = append(waits, span{j.began, o.ended})
			}
		}
	}
	return waits
}
