package stack

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/backoff"
	"github.com/oncemill/oncemill/internal/consumers"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/tables"
	"github.com/oncemill/oncemill/internal/wire/identity"
	"github.com/oncemill/oncemill/internal/wire/subscription"
)

// Message is one try of an incoming message, and what is known about it.
type Message struct {
	identity.Identity
	// Msg is never handed to a handler, so every run starts from the same message.
	Msg     *message.Message
	Ctx     context.Context
	Topic   string
	Content identity.Content
	// Alone keeps the message out of groups.
	Alone bool
	// Unverified is an [engine.Claim]'s, carried from try to try. While it has tokens the
	// message stays in memory, because a waiting row would forget them.
	Unverified []int64
	// Fence must be passed between claiming the key, or taking its lease, and running the
	// handler. If it fails, Try must return its error.
	Fence engine.Fence

	// arrival is nil if the message has no way back into its subscription.
	arrival *subscription.Arrival
	// member is set once the message has been admitted.
	member *consumers.Member
	// due is set if the message came from the waiting table.
	due *dueRow
	// taken is set once the transaction of [Stack.Take] has committed.
	taken bool
}

// Identifier finds the keys of one guard's messages.
type Identifier struct {
	// Extract, Compare and Pins are the user's ID, Compare and Consumers.
	Extract func(*message.Message) (string, error)
	Compare func(*message.Message) ([]byte, error)
	Pins    map[string]string
	Names   *identity.Consumers
	// Store is the id of the store that keeps the guard's letters, or 0 for none.
	Store  int64
	Logger *slog.Logger
	// CheckWiring returns an error if the guard must not run in a message's context.
	CheckWiring func(context.Context) error

	// warner warns of business ids that Extract passes over.
	warner identity.Warner
}

// Identify finds a message's key and fingerprint. It returns a message even with an error,
// holding as much of the key as was found. That has no consumer if the wiring is at fault.
func (id *Identifier) Identify(msg *message.Message) (*Message, error) {
	m := &Message{Msg: msg, Ctx: msg.Context(), Topic: identity.Topic(msg)}
	err, consumer := id.CheckWiring(m.Ctx), ""
	if err == nil {
		consumer, err = id.Names.Name(m.Ctx, id.Pins)
	}
	if err != nil {
		// No message is to blame for the wiring, so none may be parked for it.
		return m, backoff.Unavailable(err)
	}
	m.Identity, err = identity.Reader{Consumer: consumer, Store: id.Store, Extract: id.extract}.Read(msg, m.Topic)
	if m.Transport {
		id.warner.Check(id.Logger, consumer, msg)
	}
	if err != nil || m.Foreign {
		m.Content = identity.ContentOf(msg, m.Key)
		return m, err
	}
	m.Content, err = id.contentOf(msg, m.Key)
	return m, err
}

func (id *Identifier) extract(msg *message.Message) (bizID string, err error) {
	err = Recovering(func() (err error) { bizID, err = id.Extract(msg); return err })
	return bizID, err
}

func (id *Identifier) contentOf(msg *message.Message, key oncemill.Key) (identity.Content, error) {
	content := identity.ContentOf(msg, key)
	err := Recovering(func() (err error) { content, err = content.Narrow(msg, id.Compare); return err })
	return content, err
}

// wayBack returns the message's arrival, if a waiting row sent through its subscription
// would reach this guard again. It would not if the message has been passed on from
// another topic, or by a handler that another guard has already marked as done.
func (m *Message) wayBack() *subscription.Arrival {
	a := subscription.ArrivalFrom(m.Ctx)
	if a == nil || a.Subscription == nil || a.Subscription.Topic != message.SubscribeTopicFromCtx(m.Ctx) || identity.IsUnderLease(m.Ctx) {
		return nil
	}
	if _, err := engine.ScopeFrom(m.Ctx); !errors.Is(err, engine.ErrNoTx) {
		return nil
	}
	return a
}

// Clip fits a note about a message, never part of its key, into a column or a log line.
func Clip(s string) string { return s[:min(len(s), oncemill.MaxTopicBytes)] }

// brief keeps an error that quotes a large message from filling the log.
func brief(err error) string { return string(tables.ErrorText(err)) }

// Attrs returns the log attributes that name the message, followed by more.
func (m *Message) Attrs(more ...any) []any {
	key := m.Key
	key.BizID, key.BizType = Clip(key.BizID), Clip(key.BizType)
	return append(append([]any{"messageId", Clip(m.Msg.UUID), "topic", Clip(m.Topic)}, engine.KeyAttrs(key)...), more...)
}

// Event returns an event about the message.
func (m *Message) Event(kind oncemill.EventKind, err error) oncemill.Event {
	return oncemill.Event{Kind: kind, Key: m.Key, TransportID: m.Transport, Topic: m.Topic, Message: m.Msg, Count: 1, Err: err}
}

// Record returns the record that applying the message claims, without its Matches.
func (m *Message) Record() engine.Record {
	d, ok := oncemill.DeliveryFrom(m.Ctx)
	if !ok {
		d.Offset = -1
	}
	return engine.Record{
		Key: m.Key, Fingerprint: m.Content.Fingerprint,
		MessageID: Clip(m.Msg.UUID), Topic: Clip(m.Topic), Partition: Clip(d.Partition), Offset: d.Offset,
	}
}

// Recovering turns a panic in f into an error with its stack.
func Recovering(f func() error) (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("panic: %.4096s\n%s", fmt.Sprint(p), debug.Stack())
		}
	}()
	return f()
}
