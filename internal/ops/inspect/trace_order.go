package inspect

// Stored times alone would put effects before their causes, for two reasons. Each database
// has its own clock. And a relay stores that a message was sent only after the broker's
// confirm, by when a quick consumer has applied it.
//
// So each database's times are first shifted by the measured lead of its clock. Then each
// event is linked to its causes, and moved forward if one of them is still later:
//
//	a handler's record -> written -> sent -> a consumer's first event -> its next one

import (
	"context"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/oncemill/oncemill/internal/ops/display"
)

// operation is what the copies of a message have in common, in any database.
type operation struct {
	bizID, bizType display.Text
	executeTime    int64
}

// asNewSuffix ends the bizType of a mismatch that was replayed as new.
var asNewSuffix = regexp.MustCompile(`#[0-9a-f]{24}$`)

func (e *Event) operation() operation {
	bizType := string(e.BizType)
	if strings.Contains(bizType, "#") {
		bizType = asNewSuffix.ReplaceAllString(bizType, "")
	}
	return operation{e.BizID, display.Text(bizType), e.ExecuteTime}
}

// track is what one consumer did with one operation. The producer's side has no consumer.
type track struct {
	operation
	source   int
	consumer display.Text
	// events is in order of time.
	events []*Event
}

// story is the events of a trace, which are also sorted into tracks.
type story struct {
	events []*Event
	tracks []*track
}

const (
	// clockSlack is the difference between two clocks that is not worth a correction.
	clockSlack = 100 * time.Millisecond
	// confirmLag is how long after a consumer has had a message its send may be stored.
	confirmLag = time.Second
	// maxDrift is the most by which a clock is taken to have been wrong, beyond what it is now. A
	// consumer that is further ahead of a send had an earlier one, which the log no longer holds.
	maxDrift = 2 * time.Hour
)

// measureClocks compares each database's clock with that of the first one that answers.
func (t *tracer) measureClocks(ctx context.Context) {
	if len(t.readers) == 1 {
		return
	}
	type reading struct{ ahead, doubt time.Duration }
	readings := make([]reading, len(t.readers))
	t.round(ctx, func(ctx context.Context, r *reader) error {
		asked := time.Now()
		now, err := r.Now(ctx)
		half := time.Since(asked) / 2
		readings[r.index] = reading{now.Sub(asked.Add(half)), half}
		return err
	})
	first := slices.IndexFunc(t.readers, func(r *reader) bool { return r.err == nil })
	for i, r := range t.readers {
		if r.err != nil {
			continue
		}
		if ahead := readings[i].ahead - readings[first].ahead; ahead.Abs() > clockSlack+readings[i].doubt+readings[first].doubt {
			r.clockAhead = ahead.Round(time.Millisecond)
		}
	}
}

// moveTo changes the time at which an event is shown, and remembers the stored one.
func (e *Event) moveTo(at time.Time) {
	if e.StoredTime.IsZero() {
		e.StoredTime = e.Time
	}
	if e.Time = at; at.Equal(e.StoredTime) {
		e.StoredTime = time.Time{}
	}
}

// link sorts events into tracks, and gives each event its causes.
func (t *tracer) link(events []*Event) story {
	var s story
	for _, e := range events {
		op := e.operation()
		i := slices.IndexFunc(s.tracks, func(k *track) bool { return k.source == e.source && k.consumer == e.Consumer && k.operation == op })
		if i < 0 {
			i, s.tracks = len(s.tracks), append(s.tracks, &track{operation: op, source: e.source, consumer: e.Consumer})
		}
		s.tracks[i].events = append(s.tracks[i].events, e)
	}
	for _, k := range s.tracks {
		k.arrange()
		for _, e := range k.events {
			e.moveTo(e.Time.Add(-t.readers[k.source].clockAhead))
		}
		s.events = append(s.events, k.events...)
	}
	for _, k := range s.tracks {
		if k.consumer != "" {
			s.linkToSend(k)
		}
	}
	return s
}

// arrange puts a track in order. All its events are from one clock.
func (k *track) arrange() {
	if k.consumer != "" {
		k.dateRows()
	}
	// Within a millisecond, where a message is now comes after the steps that brought it there.
	slices.SortStableFunc(k.events, func(a, b *Event) int {
		if order := a.Time.Compare(b.Time); order != 0 || a.step == b.step {
			return order
		} else if a.step {
			return -1
		}
		return 1
	})
	for i := 1; i < len(k.events) && k.consumer != ""; i++ {
		k.events[i].causes = append(k.events[i].causes, k.events[i-1])
	}
}

// dateRows moves each waiting row and dead letter to the step that last changed it. Such a row
// has its latest error, which would otherwise show under the time at which the row was added.
func (k *track) dateRows() {
	for _, row := range slices.Clone(k.events) {
		if row.Ref.ID == 0 {
			continue
		}
		for i, step := range slices.Backward(k.events) {
			if !step.step {
				continue
			}
			if row.State == DeadLetter {
				// The letter and its last parking are one event. A key may have several letters, with their own errors.
				parking := step.State == GaveUp && strings.HasPrefix(string(row.Error), string(step.Error))
				if !parking && step.State != ParkedByHand {
					continue
				}
				if parking {
					k.events = slices.Delete(k.events, i, i+1)
				}
			}
			if step.Time.After(row.Time) {
				if row.State != DeadLetter {
					row.Since = row.Time
				}
				row.Time = step.Time
			}
			break
		}
	}
}

// linkToSend makes the send of a consumer's message the cause of that consumer's first event.
func (s story) linkToSend(k *track) {
	first := k.events[0]
	if first.State == Imported || first.State == Settled {
		return // no message was behind it
	}
	var messageID display.Text
	for _, e := range slices.Backward(k.events) {
		if e.MessageID != "" {
			messageID = e.MessageID
		}
	}
	var send *Event
	for _, e := range s.events {
		// A row that is still in the outbox may have reached the broker too.
		isSend := e.State == Sent || (e.State == Pending && messageID != "")
		if isSend && !e.replay && e.operation() == k.operation && (messageID == "" || e.MessageID == messageID) && isLikelierSend(e, send, first) {
			send = e
		}
	}
	if send == nil {
		return
	}
	written := writing(send)
	if early := written.Time.Sub(first.Time); early > maxDrift || (early > 0 && written.source == k.source) {
		return
	}
	if first.Time.Before(send.Time) {
		send.moveTo(later(written.Time, first.Time))
	}
	first.causes = append(first.causes, send)
}

// isLikelierSend reports whether e, rather than other, brought the message that a consumer first
// met at an event. The copy that was written first counts. If that was sent several times, as
// after a loss, its last send before the event does. other may be nil.
func isLikelierSend(e, other, event *Event) bool {
	if other == nil {
		return true
	}
	if order := writing(e).Time.Compare(writing(other).Time); order != 0 {
		return order < 0
	}
	return e.State == Sent && (other.State != Sent || e.Time.Before(event.Time.Add(confirmLag)))
}

// writing returns the event at which the message of a send entered the outbox.
func writing(send *Event) *Event {
	if send.State == Sent {
		return send.causes[0]
	}
	return send
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// inOrder sorts events by time, with each one after its causes.
func inOrder(events []*Event) []Event {
	var causesFirst []*Event
	seen := map[*Event]bool{}
	var visit func(*Event)
	visit = func(e *Event) {
		if seen[e] {
			return
		}
		seen[e] = true // at once, because a handler may send the very operation that it applies
		for _, cause := range e.causes {
			visit(cause)
			e.moveTo(later(e.Time, cause.Time))
		}
		causesFirst = append(causesFirst, e)
	}
	byTime := func(a, b *Event) int { return a.Time.Compare(b.Time) }
	for _, e := range slices.SortedStableFunc(slices.Values(events), byTime) {
		visit(e)
	}
	slices.SortStableFunc(causesFirst, byTime)
	timeline := make([]Event, len(causesFirst))
	for i, e := range causesFirst {
		timeline[i] = *e
	}
	return timeline
}
