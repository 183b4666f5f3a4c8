package inspect

import (
	"strconv"
	"time"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/ops/display"
	"github.com/oncemill/oncemill/internal/tables"
)

// Event is one row that holds an id, or one step that its message has taken.
type Event struct {
	Time  time.Time `json:"time"`
	State State     `json:"state"`
	// Database is the label of the event's [Source], if the trace has several.
	Database    display.Text `json:"database,omitempty"`
	Ref         tables.Ref   `json:"ref,omitzero"`
	Consumer    display.Text `json:"consumer,omitempty"`
	BizType     display.Text `json:"bizType"`
	BizID       display.Text `json:"bizId,omitempty"`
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

	// Broker is the name of the one that confirmed a message.
	Broker display.Text `json:"broker,omitempty"`
	// Actor is who took a step by hand, and Was the ref that the message had then.
	Actor display.Text `json:"actor,omitempty"`
	Was   display.Text `json:"was,omitempty"`
	// OutputOf is set where a message was written by a handler that is in the trace.
	OutputOf *Input `json:"outputOf,omitempty"`
	// Depth is how many outputs with other ids lie between the traced id and BizID.
	Depth int `json:"depth,omitempty"`
	// Since is when a row was stored, if the timeline has it at its latest change.
	Since time.Time `json:"since,omitzero"`
	// StoredTime is what the database has, if Time was moved to make up for clocks.
	StoredTime time.Time `json:"storedTime,omitzero"`

	// source is an index into the trace's sources.
	source int
	// step is set if the event is not the present state of a row.
	step bool
	// rowID and parent are those of a row in the outbox or the sent log, and replay is set if it carries a dead letter.
	rowID, parent int64
	replay        bool
	// causes must come earlier in the timeline.
	causes []*Event
}

// Input names the message that a handler was applying.
type Input struct {
	Consumer display.Text `json:"consumer"`
	BizID    display.Text `json:"bizId"`
}

// IsStep reports whether the event is in the past. Any other says where a message is now.
func (e Event) IsStep() bool { return e.step }

// InFirstSource reports whether the event's Ref belongs to the first of the trace's databases.
func (e Event) InFirstSource() bool { return e.source == 0 }

func eventOf(key oncemill.Key, state State, at time.Time) Event {
	return Event{
		Time: at, State: state, Consumer: display.Text(key.Consumer), BizType: display.Text(key.BizType), BizID: display.Text(key.BizID),
		ExecuteTime: key.ExecuteTime,
	}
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

// The steps that a message has taken. They are only in a timeline, because no row is in such a state.
const (
	Written      State = "written"
	Sent         State = "sent"
	Failed       State = "failed"
	GaveUp       State = "gave-up"
	Replayed     State = "replayed"
	ReplayedNew  State = "replayed-as-new"
	RunByHand    State = "run-by-hand"
	ParkedByHand State = "parked-by-hand"
	Discarded    State = "discarded"
	Erased       State = "erased"
	Paused       State = "paused"
	Resumed      State = "resumed"
)

// NotSeen is only in an [Outcome].
const NotSeen State = "not-seen"

var historyStates = map[tables.HistoryKind]State{
	tables.HistoryFailed: Failed, tables.HistoryParked: GaveUp, tables.HistoryReplayed: Replayed, tables.HistoryAppliedAsNew: ReplayedNew,
	tables.HistoryRunNow: RunByHand, tables.HistoryParkedByHand: ParkedByHand, tables.HistoryDiscarded: Discarded,
	tables.HistoryErased: Erased, tables.HistoryPaused: Paused, tables.HistoryResumed: Resumed,
}

// Words is the state as a summary gives it.
func (s State) Words() string {
	switch s {
	case NotSeen:
		return "not seen yet"
	case Retrying, Ready, Behind, TooEarly, Replay:
		return "waiting: " + string(s)
	default:
		return string(s)
	}
}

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

		Written:      "the producer added it to the outbox",
		Sent:         "the broker confirmed it",
		Failed:       "a try failed, and it waited for the next",
		GaveUp:       "a try failed, and it became a dead letter",
		Replayed:     "it was handed back for another try",
		ReplayedNew:  "it was judged to be an operation of its own, and replayed",
		RunByHand:    "its next try was brought forward",
		ParkedByHand: "it was taken from the waiting table, and made a dead letter",
		Discarded:    "it was removed for good",
		Erased:       "its stored payload was removed",
		Paused:       "the consumer stopped taking messages",
		Resumed:      "the consumer took messages again",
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
	add("by", e.Actor, true)
	add("database", e.Database, true)
	add("consumer", e.Consumer, true)
	add("bizId", e.BizID, e.Depth > 0)
	if e.OutputOf != nil {
		add("output of", e.OutputOf.Consumer, true)
		add("input bizId", e.OutputOf.BizID, e.OutputOf.BizID != e.BizID)
	}
	add("bizType", e.BizType, true)
	add("executeTime", number(e.ExecuteTime), e.ExecuteTime != 0)
	add("message", e.MessageID, true)
	add("topic", e.Topic, true)
	add("broker", e.Broker, true)
	add("partition", e.Partition, true)
	if e.Offset != nil {
		add("offset", number(*e.Offset), true)
	}
	add("key", e.Key, true)
	add("due", display.Text(Stamp(e.Due)), !e.Due.IsZero())
	add("since", display.Text(Stamp(e.Since)), !e.Since.IsZero())
	add("attempts", number(e.Attempts), e.Attempts != 0)
	add("next try", display.Text(Stamp(e.NextTry)), !e.NextTry.IsZero())
	add("letter", display.Text(e.Letter.String()), e.Letter.ID != 0)
	add("behind", display.Text(e.Behind.String()), e.Behind.ID != 0)
	add("behind bizId", e.BehindBizID, true)
	add("fence", number(e.Fence), e.Fence != 0)
	add("held until", display.Text(Stamp(e.HeldUntil)), !e.HeldUntil.IsZero())
	add("was", e.Was, true)
	add("stored time", display.Text(Stamp(e.StoredTime)), !e.StoredTime.IsZero())
	return facts
}
