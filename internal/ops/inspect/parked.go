package inspect

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/deadletter"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/ops/display"
	"github.com/oncemill/oncemill/internal/outboxdb"
	"github.com/oncemill/oncemill/internal/wire"
)

// Parked is a dead letter or a parked outbox row, without its message, so that
// a page of them is small however large the payloads are.
type Parked struct {
	Ref          Ref          `json:"ref"`
	Consumer     display.Text `json:"consumer,omitempty"`
	BizType      display.Text `json:"bizType"`
	BizID        display.Text `json:"bizId"`
	ExecuteTime  int64        `json:"executeTime,omitempty"`
	MessageID    display.Text `json:"messageId"`
	Topic        display.Text `json:"topic"`
	Error        display.Text `json:"error"`
	Reason       display.Text `json:"reason,omitempty"`
	Attempts     int64        `json:"attempts"`
	Replaying    bool         `json:"replaying"`
	ParkedAt     time.Time    `json:"parkedAt"`
	PayloadBytes int64        `json:"payloadBytes"`
	// split is set for a dead letter whose content is in a table of parts.
	split bool
}

// StandIn reports whether this is a dead letter with no usable id, whose replay a person must confirm.
func (p Parked) StandIn() bool {
	return p.Ref.Source == Consumer && deadletter.IsStandIn(string(p.BizID))
}

const (
	maxNameBytes  = 1 << 10
	maxErrorBytes = 8 << 10
)

func (s Store) parkedColumns(source Source) string {
	own := "COALESCE(split_bytes, length(payload)), split_bytes IS NOT NULL, reason, consumer, execute_time, replaying, " + s.millis("created_at")
	if source == Outbox {
		own = "length(payload), 1 = 0, NULL, NULL, 0, 0, " + s.millis("due_at")
	}
	return "SELECT id, biz_type, biz_id, " + clipped("message_id", maxNameBytes) + ", " + clipped("topic", maxNameBytes) + ", " +
		clipped("last_error", maxErrorBytes) + ", attempts, " + own
}

func scanParked(scan dbconn.Scan, source Source, more ...any) (Parked, error) {
	p := Parked{Ref: Ref{Source: source}}
	var replaying, at int64
	err := scan(append([]any{
		&p.Ref.ID, text(&p.BizType), text(&p.BizID), text(&p.MessageID), text(&p.Topic),
		text(&p.Error), &p.Attempts, &p.PayloadBytes, &p.split, text(&p.Reason), text(&p.Consumer), &p.ExecuteTime, &replaying, &at,
	}, more...)...)
	p.Replaying, p.ParkedAt = replaying != 0, utc(at)
	if source == Consumer {
		p.Reason = display.Text(deadletter.ReasonOf(string(p.Reason), string(p.BizID), string(p.Error)))
	}
	return p, err
}

// Page is some parked messages.
type Page struct {
	Messages []Parked `json:"messages"`
	// Next is the [Filter.After] of the next page, if there is one.
	Next Ref `json:"next,omitzero"`
}

// List returns up to limit parked messages. limit is at least 1.
func (s Store) List(ctx context.Context, f Filter, limit int) (Page, error) {
	page := Page{Messages: []Parked{}}
	for _, source := range f.sources() {
		rest, args := s.matching(source, f)
		err := s.query(ctx, func(scan dbconn.Scan) error {
			p, err := scanParked(scan, source)
			page.Messages = append(page.Messages, p)
			return err
		}, s.parkedColumns(source)+rest+" LIMIT ?", append(args, limit+1-len(page.Messages))...)
		if err != nil {
			return Page{}, err
		}
		if len(page.Messages) > limit {
			return Page{page.Messages[:limit], page.Messages[limit-1].Ref}, nil
		}
	}
	return page, nil
}

// Selection is the messages that an operator has chosen to change.
type Selection struct {
	Refs []Ref
	// StandIns holds those of Refs that are dead letters with no usable id.
	StandIns map[Ref]bool
}

// Add puts a message into the selection.
func (sel *Selection) Add(p Parked) {
	sel.Refs = append(sel.Refs, p.Ref)
	if p.StandIn() {
		sel.StandIns[p.Ref] = true
	}
}

// NewSelection returns an empty selection.
func NewSelection() Selection { return Selection{[]Ref{}, map[Ref]bool{}} }

// Select names all that match now. A bulk change works from this list, so it
// never touches a message that was parked after the operator agreed.
func (s Store) Select(ctx context.Context, f Filter) (Selection, error) {
	sel := NewSelection()
	for _, source := range f.sources() {
		rest, args := s.matching(source, f)
		err := s.query(ctx, func(scan dbconn.Scan) error {
			p := Parked{Ref: Ref{Source: source}}
			err := scan(&p.Ref.ID, text(&p.BizID))
			sel.Add(p)
			return err
		}, "SELECT id, biz_id"+rest, args...)
		if err != nil {
			return sel, err
		}
	}
	return sel, nil
}

// Message is a parked message with its content.
type Message struct {
	Parked
	Metadata []Header     `json:"metadata"`
	Payload  display.Text `json:"payload"`
}

// Header is one entry of a message's metadata.
type Header struct {
	Name  display.Text `json:"name"`
	Value display.Text `json:"value"`
}

// WholePayload asks [Store.Get] to cut nothing.
const WholePayload = 1<<31 - 2

// Get returns one message with up to payloadBytes of its payload, or [engine.ErrNotFound].
func (s Store) Get(ctx context.Context, ref Ref, payloadBytes int) (Message, error) {
	m := Message{Metadata: []Header{}}
	var stored []byte
	err := s.query(ctx, func(scan dbconn.Scan) (err error) {
		m.Parked, err = scanParked(scan, ref.Source, &stored, text(&m.Payload))
		return err
	}, s.parkedColumns(ref.Source)+", metadata, "+clipped("payload", payloadBytes)+s.from(ref.Source)+" AND id = ?", ref.ID)
	if err := engine.Found(m.Ref.ID, err); err != nil {
		return m, fmt.Errorf("%s: %w", ref, err)
	}
	if m.split {
		whole, _, err := deadletter.Of(s.engine).Join(ctx, s.engine.Pool(), ref.ID)
		if err != nil {
			return m, fmt.Errorf("%s: %w", ref, err)
		}
		stored, m.Payload = whole.Metadata, display.Text(whole.Payload[:min(len(whole.Payload), payloadBytes)])
	}
	md, err := wire.DecodeMetadata(stored)
	if err != nil {
		// This is why the row was parked, so it is what the operator needs to see.
		md["(unreadable metadata)"] = string(stored)
	}
	for _, name := range slices.Sorted(maps.Keys(md)) {
		m.Metadata = append(m.Metadata, Header{display.Text(name), display.Text(md[name])})
	}
	return m, nil
}

// Replay hands a message to the relay.
func (s Store) Replay(ctx context.Context, ref Ref) error {
	if ref.Source == Outbox {
		return outboxdb.Of(s.engine).Retry(ctx, ref.ID)
	}
	return deadletter.Of(s.engine).Replay(ctx, ref.ID)
}

// ReplayAsNew replays a mismatch, or a dead letter with no usable id, as an operation of its own.
func (s Store) ReplayAsNew(ctx context.Context, ref Ref) error {
	if ref.Source == Outbox {
		return errors.New("an outbox row cannot be replayed as new: use a plain replay")
	}
	return deadletter.Of(s.engine).ReplayAsNew(ctx, ref.ID)
}

// Discard removes a message for good.
func (s Store) Discard(ctx context.Context, ref Ref) error {
	if ref.Source == Outbox {
		return outboxdb.Of(s.engine).Discard(ctx, ref.ID)
	}
	return deadletter.Of(s.engine).Discard(ctx, ref.ID)
}
