package inspect

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/ops/display"
	"github.com/oncemill/oncemill/internal/tables"
)

// Trace is all that a store holds about one bizId, oldest first.
type Trace struct {
	BizID  display.Text `json:"bizId"`
	Events []Event      `json:"events"`
	// Truncated is set if some table had more than [MaxEvents] rows for the id.
	Truncated bool `json:"truncated"`
	// Unread names what the trace leaves out, because this user may not read it or it took too long.
	Unread []string `json:"unread,omitempty"`
}

// MaxEvents bounds what a trace takes from each table.
const MaxEvents = 500

// Event is one row that holds the id.
type Event struct {
	Time        time.Time    `json:"time"`
	State       State        `json:"state"`
	Ref         tables.Ref   `json:"ref,omitzero"`
	Consumer    display.Text `json:"consumer,omitempty"`
	BizType     display.Text `json:"bizType"`
	ExecuteTime int64        `json:"executeTime,omitempty"`
	MessageID   display.Text `json:"messageId,omitempty"`
	Topic       display.Text `json:"topic,omitempty"`
	Partition   display.Text `json:"partition,omitempty"`
	Offset      *int64       `json:"offset,omitempty"`
	Key         display.Text `json:"key,omitempty"`
	Due         time.Time    `json:"due,omitzero"`
	Attempts    int64        `json:"attempts,omitempty"`
	Error       display.Text `json:"error,omitempty"`

	// These are set for a waiting row, as in [Wait].
	NextTry     time.Time    `json:"nextTry,omitzero"`
	Letter      tables.Ref   `json:"letter,omitzero"`
	Behind      tables.Ref   `json:"behind,omitzero"`
	BehindBizID display.Text `json:"behindBizId,omitempty"`

	// These are set for a lease. HeldUntil is left out once it is done.
	Fence     int64     `json:"fence,omitempty"`
	HeldUntil time.Time `json:"heldUntil,omitzero"`
}

// State is what a row says about its message.
type State string

// The states. The first four are also the words of [tables.OutboxTrace].
const (
	Pending    State = "pending"
	Delayed    State = "delayed"
	Held       State = "held"
	Refused    State = "parked"
	Applied    State = "applied"
	Imported   State = "imported"
	Settled    State = "settled"
	Archived   State = "archived"
	DeadLetter State = "dead"
	Replaying  State = "replaying"
)

// The states of a waiting row.
const (
	Retrying = State(tables.WaitRetrying)
	Ready    = State(tables.WaitReady)
	Behind   = State(tables.WaitBehind)
	TooEarly = State(tables.WaitTooEarly)
	Running  = State(tables.WaitRunning)
	Replay   = State(tables.WaitReplay)
	Holding  = State(tables.WaitHolding)
)

// The states of a lease, which are also the words of [tables.LeaseTrace].
const (
	Leased        State = "leased"
	LeaseReleased State = "lease-released"
	LeaseExpired  State = "lease-expired"
	LeaseDone     State = "lease-done"
)

// Meaning explains the state in a few words.
func (s State) Meaning() string {
	return map[State]string{
		Pending:    "in the outbox, not yet confirmed by the broker",
		Delayed:    "in the outbox, not yet due",
		Held:       "in the outbox, behind an earlier message of its key",
		Refused:    "in the outbox, given up on by the relay",
		Applied:    "the handler's transaction committed",
		Imported:   "the key was imported, so its messages are skipped",
		Settled:    "the key was closed without being applied",
		Archived:   "the record is past its retention, and no longer stops a repeat",
		DeadLetter: "the consumer gave up on it",
		Replaying:  "a dead letter that was replayed, and is not yet applied",

		Retrying: "it failed, and waits for its next try",
		Ready:    "its turn has come, and it waits for its consumer to take it",
		Behind:   "it waits for an earlier message of its key",
		TooEarly: "it came too early, and is tried again when another message of its key is applied",
		Running:  "its consumer has taken it from the waiting table",
		Replay:   "a dead letter's replay waits for its consumer to take it",
		Holding:  "a dead letter holds up the later messages of its key",

		Leased:        "a handler holds the lease, and is running unless its process has just died",
		LeaseReleased: "the handler failed or was shut down, and gave the lease back",
		LeaseExpired:  "the lease ran out unfinished, so its effect may or may not have happened",
		LeaseDone:     "the leased handler finished",
	}[s]
}

// Facts lists the fields that are set, apart from the time, state and error.
func (e Event) Facts() []Header {
	var facts []Header
	add := func(name, value display.Text, set bool) {
		if set && value != "" {
			facts = append(facts, Header{name, value})
		}
	}
	number := func(n int64) display.Text { return display.Text(strconv.FormatInt(n, 10)) }
	add("consumer", e.Consumer, true)
	add("bizType", e.BizType, true)
	add("executeTime", number(e.ExecuteTime), e.ExecuteTime != 0)
	add("message", e.MessageID, true)
	add("topic", e.Topic, true)
	add("partition", e.Partition, true)
	if e.Offset != nil {
		add("offset", number(*e.Offset), true)
	}
	add("key", e.Key, true)
	add("due", display.Text(Stamp(e.Due)), !e.Due.IsZero())
	add("attempts", number(e.Attempts), e.Attempts != 0)
	add("next try", display.Text(Stamp(e.NextTry)), !e.NextTry.IsZero())
	add("letter", display.Text(e.Letter.String()), e.Letter.ID != 0)
	add("behind", display.Text(e.Behind.String()), e.Behind.ID != 0)
	add("behind bizId", e.BehindBizID, true)
	add("fence", number(e.Fence), e.Fence != 0)
	add("held until", display.Text(Stamp(e.HeldUntil)), !e.HeldUntil.IsZero())
	return facts
}

// CheckBizID refuses an id that no message can have.
func CheckBizID(bizID string) error {
	if bizID == "" || len(bizID) > oncemill.MaxBizIDBytes {
		return fmt.Errorf("a bizId has 1 to %d bytes, and this one has %d", oncemill.MaxBizIDBytes, len(bizID))
	}
	return nil
}

// Trace finds an id in the outbox, the waiting rows, the dead letters, its shard, the
// archive and the leases. It reads them in the order in which a message moves, so one
// that is being parked, replayed or archived meanwhile may show twice, but is not missed.
func (s Store) Trace(ctx context.Context, bizID string) (Trace, error) {
	t := Trace{BizID: display.Text(bizID), Events: []Event{}}
	if err := CheckBizID(bizID); err != nil {
		return t, err
	}
	for _, find := range []func(context.Context, string) ([]Event, error){
		s.outboxEvents, s.waitingEvents, s.deadEvents, s.recordEvents, s.archiveEvents, s.leaseEvents,
	} {
		events, err := find(ctx, bizID)
		if unread, ok := errors.AsType[unreadError](err); ok {
			t.Unread = append(t.Unread, string(unread))
		} else if err != nil {
			return t, err
		}
		t.Truncated = t.Truncated || len(events) > MaxEvents
		t.Events = append(t.Events, events[:min(len(events), MaxEvents)]...)
	}
	slices.SortStableFunc(t.Events, func(a, b Event) int { return a.Time.Compare(b.Time) })
	return t, nil
}

func (s Store) outboxEvents(ctx context.Context, bizID string) ([]Event, error) {
	rows, err := s.tables.Outbox.Trace(ctx, bizID, MaxEvents+1)
	events := make([]Event, len(rows))
	for i, r := range rows {
		e := Event{
			Time: r.CreatedAt, State: State(r.State), BizType: display.Text(r.BizType), MessageID: display.Text(r.MessageID),
			Topic: display.Text(r.Topic), Key: display.Text(r.OrderingKey), Attempts: r.Attempts, Error: display.Text(r.Error),
		}
		switch e.State {
		case Refused:
			e.Ref = tables.Ref{Source: tables.FromOutbox, ID: r.ID}
		case Delayed:
			e.Due = r.DueAt
		}
		events[i] = e
	}
	return events, err
}

func (s Store) waitingEvents(ctx context.Context, bizID string) ([]Event, error) {
	if l := s.tables.Layout(); !l.MayRead(l.Waiting()) {
		return nil, errUnreadWaiting
	}
	page, err := s.List(ctx, tables.Filter{Source: tables.FromWaiting, BizID: bizID}, MaxEvents+1)
	events := make([]Event, len(page.Messages))
	for i, p := range page.Messages {
		events[i] = Event{
			Time: p.Since, State: p.State(), Ref: p.Ref, Consumer: p.Consumer, BizType: p.BizType, ExecuteTime: p.ExecuteTime,
			MessageID: p.MessageID, Topic: p.Topic, Attempts: p.Attempts, Error: p.Error,
			NextTry: p.NextTry, Letter: p.Letter, Behind: p.Behind, BehindBizID: p.BehindBizID,
		}
	}
	return events, err
}

func (s Store) leaseEvents(ctx context.Context, bizID string) ([]Event, error) {
	var rows []tables.LeaseTrace
	err := s.readLeases(ctx, func(ctx context.Context) (err error) {
		rows, err = s.tables.LeaseReport.Trace(ctx, bizID, MaxEvents+1)
		return err
	})
	if err != nil {
		return nil, err
	}
	events := make([]Event, len(rows))
	for i, r := range rows {
		events[i] = Event{
			Time: r.TakenAt, State: State(r.State), Consumer: display.Text(r.Key.Consumer), BizType: display.Text(r.Key.BizType),
			ExecuteTime: r.Key.ExecuteTime, Fence: r.Fence,
		}
		if events[i].State != LeaseDone {
			events[i].HeldUntil = r.HeldUntil
		}
	}
	return events, nil
}

func (s Store) deadEvents(ctx context.Context, bizID string) ([]Event, error) {
	page, err := s.List(ctx, tables.Filter{Source: tables.FromConsumer, BizID: bizID}, MaxEvents+1)
	events := make([]Event, len(page.Messages))
	for i, p := range page.Messages {
		events[i] = Event{
			Time: p.ParkedAt, State: p.State(), Ref: p.Ref, Consumer: p.Consumer, BizType: p.BizType, ExecuteTime: p.ExecuteTime,
			MessageID: p.MessageID, Topic: p.Topic, Attempts: p.Attempts, Error: p.Error,
		}
	}
	return events, err
}

func (s Store) recordEvents(ctx context.Context, bizID string) ([]Event, error) {
	records, err := s.tables.Records.WithBizID(ctx, bizID, MaxEvents+1)
	events := make([]Event, len(records))
	for i := range records {
		events[i] = recordEvent(&records[i])
	}
	return events, err
}

func (s Store) archiveEvents(ctx context.Context, bizID string) ([]Event, error) {
	records, err := s.tables.Records.ArchivedWithBizID(ctx, bizID, MaxEvents+1)
	events := make([]Event, len(records))
	for i := range records {
		events[i] = recordEvent(&records[i])
		events[i].State = Archived
	}
	return events, err
}

func recordEvent(r *tables.StoredRecord) Event {
	e := Event{
		Time: time.UnixMilli(r.CreatedAt).UTC(), State: Applied, Consumer: display.Text(r.Key.Consumer), BizType: display.Text(r.Key.BizType),
		ExecuteTime: r.Key.ExecuteTime, MessageID: display.Text(r.MessageID), Topic: display.Text(r.Topic), Partition: display.Text(r.Partition),
	}
	if r.Offset >= 0 {
		e.Offset = &r.Offset
	}
	if string(r.Fingerprint) == engine.Void {
		e.State = Settled
	} else if r.Token == 0 {
		e.State = Imported
	}
	return e
}
