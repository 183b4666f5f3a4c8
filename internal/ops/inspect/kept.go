package inspect

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/oncemill/oncemill/internal/ops/display"
	"github.com/oncemill/oncemill/internal/tables"
	"github.com/oncemill/oncemill/internal/wire"
)

// Parked is how a [tables.Kept] is shown. It leaves out the message, so that a
// page of them is small however large the payloads are.
type Parked struct {
	Ref         tables.Ref   `json:"ref"`
	Consumer    display.Text `json:"consumer,omitempty"`
	BizType     display.Text `json:"bizType"`
	BizID       display.Text `json:"bizId"`
	ExecuteTime int64        `json:"executeTime,omitempty"`
	MessageID   display.Text `json:"messageId"`
	Topic       display.Text `json:"topic"`
	Error       display.Text `json:"error"`
	Reason      display.Text `json:"reason,omitempty"`
	Attempts    int64        `json:"attempts"`
	Replaying   bool         `json:"replaying"`
	// Erased is set if the content was erased. A list, which reads no content, misses
	// that once a repeat of the message has given the letter a new error.
	Erased       bool      `json:"erased,omitempty"`
	ParkedAt     time.Time `json:"parkedAt,omitzero"`
	PayloadBytes int64     `json:"payloadBytes"`
	// Wait is set only for a waiting row, which has no ParkedAt.
	*Wait
}

func shown(k *tables.Kept) Parked {
	p := Parked{
		Ref: k.Ref, Consumer: display.Text(k.Key.Consumer), BizType: display.Text(k.Key.BizType), BizID: display.Text(k.Key.BizID),
		ExecuteTime: k.Key.ExecuteTime, MessageID: display.Text(k.Content.MessageID), Topic: display.Text(k.Topic),
		Error: display.Text(k.Error), Reason: display.Text(k.Reason), Attempts: int64(k.Attempts), Replaying: k.Replaying,
		ParkedAt: k.ParkedAt, PayloadBytes: k.PayloadBytes, Erased: k.PayloadBytes == 0 && k.Error == tables.ErasedError,
	}
	if k.Wait != nil {
		p.Wait, p.ParkedAt = shownWait(k), time.Time{}
	}
	return p
}

// State says in a word where the message waits.
func (p Parked) State() State {
	switch {
	case p.Wait != nil:
		return p.Status
	case p.Ref.Source == tables.FromOutbox:
		return Refused
	case p.Replaying:
		return Replaying
	}
	return DeadLetter
}

// Page is some parked messages.
type Page struct {
	Messages []Parked `json:"messages"`
	// Next is the [tables.Filter.After] of the next page, if there is one.
	Next tables.Ref `json:"next,omitzero"`
}

// List returns up to limit parked messages. limit is at least 1.
func (s Store) List(ctx context.Context, f tables.Filter, limit int) (Page, error) {
	page := Page{Messages: []Parked{}}
	for _, source := range f.Sources() {
		// One more than the page holds shows whether another page follows.
		list, err := s.tables.Kept(source).List(ctx, f, tables.Summary, limit+1-len(page.Messages))
		if err != nil {
			return Page{}, err
		}
		for i := range list {
			page.Messages = append(page.Messages, shown(&list[i]))
		}
		if len(page.Messages) > limit {
			return Page{page.Messages[:limit], page.Messages[limit-1].Ref}, nil
		}
	}
	return page, nil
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
const WholePayload = tables.AllBytes

// Get returns one message with up to payloadBytes of its payload, or [tables.ErrNotFound].
func (s Store) Get(ctx context.Context, ref tables.Ref, payloadBytes int) (Message, error) {
	k, err := s.tables.Kept(ref.Source).Get(ctx, ref.ID, tables.WithPayload(payloadBytes))
	if err != nil {
		return Message{}, fmt.Errorf("%s: %w", ref, err)
	}
	m := Message{Parked: shown(&k), Metadata: []Header{}, Payload: display.Text(k.Content.Payload)}
	if k.Wait != nil && k.Wait.Letter.ID != 0 {
		return m, nil // the content is its letter's
	}
	md, err := wire.DecodeMetadata(k.Content.Metadata)
	if m.Erased = errors.Is(err, wire.ErrErased); m.Erased {
		md["(erased)"] = "the payload and the other headers"
	} else if err != nil {
		// This is why the row was parked, so it is what the operator needs to see.
		md["(unreadable metadata)"] = string(k.Content.Metadata)
	}
	for _, name := range slices.Sorted(maps.Keys(md)) {
		m.Metadata = append(m.Metadata, Header{display.Text(name), display.Text(md[name])})
	}
	return m, nil
}
