package middleware

import (
	"cmp"
	"context"
	"errors"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/backoff"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/wire"
	"github.com/oncemill/oncemill/internal/wire/identity"
)

// job is one incoming message, and what the guard knows about it.
type job struct {
	// msg is never handed to a handler, so every run starts from the same message.
	msg   *message.Message
	ctx   context.Context
	topic string
	claim engine.Claim
	// letter is set if the message is the replay of that dead letter.
	letter []byte
	// foreign is set for another consumer's replay.
	foreign bool
	// transport is set if the key holds a transport id.
	transport bool
	content   identity.Content
	// inexact is set if the message matched a record that has another fingerprint.
	inexact bool
	// cacheKey is set before the claim, so a commit is never remembered under a
	// later epoch of the database, which may have lost it.
	cacheKey string
	// alone keeps a message that has failed before out of groups.
	alone bool
}

// Context and Claim make a job a [grouping.Job].
func (j *job) Context() context.Context { return j.ctx }
func (j *job) Claim() *engine.Claim     { return &j.claim }

// identify finds a message's key and fingerprint. It returns a job even with an
// error, holding as much of the key as was found.
func (g *Guard) identify(msg *message.Message) (*job, error) {
	ctx := msg.Context()
	d, ok := oncemill.DeliveryFrom(ctx)
	if !ok {
		d.Offset = -1
	}
	j := &job{msg: msg, ctx: ctx, topic: identity.Topic(msg)}
	j.claim.Record = engine.Record{
		MessageID: clip(msg.UUID), Topic: clip(j.topic), Partition: clip(d.Partition), Offset: d.Offset,
		Matches: j.matches,
	}
	consumer, err := g.consumer(ctx)
	if err != nil {
		// No message is to blame for the wiring, so none may be parked for it.
		return j, backoff.Unavailable(err)
	}
	found, err := identity.Reader{Consumer: consumer, Store: g.engine.ID(), Extract: g.extract}.Read(msg, j.topic)
	j.claim.Record.Key, j.letter, j.foreign, j.transport = found.Key, found.Letter, found.Foreign, found.Transport
	if j.transport {
		g.warner.Check(g.engine.Logger(), consumer, msg)
	}
	j.content = identity.ContentOf(msg, found.Key)
	if err == nil && !j.foreign {
		err = recovering(func() (err error) { j.content, err = j.content.Narrow(msg, g.cfg.Compare); return err })
	}
	j.claim.Record.Fingerprint = j.content.Fingerprint
	return j, err
}

// matches reports whether the key's first record was written for this content,
// although its fingerprint is not the message's.
func (j *job) matches(first *engine.Record) bool {
	r := &j.claim.Record
	sameUUID := r.MessageID != "" && r.MessageID == first.MessageID
	samePlace := r.Offset >= 0 && r.Offset == first.Offset && r.Partition == first.Partition && r.Topic == first.Topic
	j.inexact = j.content.Matches(first.Fingerprint, sameUUID || samePlace)
	return j.inexact
}

func (g *Guard) extract(msg *message.Message) (id string, err error) {
	err = recovering(func() (err error) { id, err = g.cfg.ID(msg); return err })
	return id, err
}

var errUnderLease = errors.New("the guard is inside a lease, which would take a parked message for done: " +
	"give a handler one of the two, not both")

func (g *Guard) consumer(ctx context.Context) (string, error) {
	if identity.IsUnderLease(ctx) {
		return "", errUnderLease
	}
	name, err := g.engine.Consumers().Name(ctx, g.cfg.Consumers)
	return name, cmp.Or(err, g.engine.RefuseNesting(ctx))
}

// clip fits a note about a message, never part of its key, into a column or a log line.
func clip(s string) string { return s[:min(len(s), oncemill.MaxTopicBytes)] }

// copyIn returns the message for one run of a handler. Acking it reaches no broker.
func (j *job) copyIn(ctx context.Context, tx *engine.Tx) *message.Message {
	msg := wire.CopyForHandler(j.msg)
	msg.SetContext(tx.Enter(ctx, j.claim.Record.Key))
	return msg
}

func (j *job) attrs(more ...any) []any {
	key := j.claim.Record.Key
	key.BizID, key.BizType = clip(key.BizID), clip(key.BizType)
	return append(append([]any{"messageId", j.claim.Record.MessageID, "topic", j.claim.Record.Topic}, engine.KeyAttrs(key)...), more...)
}

func (j *job) event(kind oncemill.EventKind, err error) oncemill.Event {
	return oncemill.Event{Kind: kind, Key: j.claim.Record.Key, TransportID: j.transport, Topic: j.topic, Message: j.msg, Count: 1, Err: err}
}
