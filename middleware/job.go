package middleware

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/wire"
)

// job is one incoming message, and what the guard knows about it.
type job struct {
	// msg is never handed to a handler, so every run starts from the same message.
	msg    *message.Message
	ctx    context.Context
	topic  string
	record engine.Record
	// letter is set if the message is the replay of that dead letter.
	letter []byte
	// foreign is set for another consumer's replay.
	foreign bool
	// alone keeps a message that has failed before out of groups.
	alone bool
}

// identify returns a job even with an error, holding as much of the key as was found.
func (g *Guard) identify(msg *message.Message) (*job, error) {
	ctx := msg.Context()
	d, ok := oncemill.DeliveryFrom(ctx)
	if !ok {
		d.Offset = -1
	}
	j := &job{msg: msg, ctx: ctx, topic: cmp.Or(message.SubscribeTopicFromCtx(ctx), d.Topic)}
	j.record = engine.Record{
		MessageID: clip(msg.UUID), Topic: clip(j.topic), Partition: clip(d.Partition), Offset: d.Offset,
		Fingerprint: engine.Fingerprint(msg.Payload),
	}
	key := &j.record.Key
	var err error
	if key.Consumer, err = g.consumer(ctx); err != nil {
		// No message is to blame for the wiring, so none may be parked for it.
		return j, engine.Unavailable(err)
	}
	// A replay header that was copied to another topic's message means nothing.
	if r, ok := wire.DecodeReplay(msg.Metadata[wire.MetadataReplay]); ok && r.Topic == j.topic {
		j.foreign = r.Key.Consumer != key.Consumer
		*key, j.letter = r.Key, r.Letter
		return j, nil
	}
	key.BizType = wire.BizType(msg.Metadata, j.topic)
	if key.ExecuteTime, err = wire.ExecuteTime(msg.Metadata); err != nil {
		return j, err
	}
	var id string
	if err = recovering(func() (err error) { id, err = g.cfg.ID(msg); return err }); err != nil {
		return j, err
	}
	key.BizID = id
	return j, key.Validate()
}

func (g *Guard) consumer(ctx context.Context) (string, error) {
	handler := message.HandlerNameFromCtx(ctx)
	name := cmp.Or(g.cfg.Consumers[handler], handler)
	switch {
	case name == "":
		return "", errors.New(`the message comes from no router handler: name its consumer in Config.Consumers[""]`)
	case len(name) > oncemill.MaxConsumerBytes:
		return "", fmt.Errorf("the handler's name is over %d bytes: give it a shorter one in Config.Consumers", oncemill.MaxConsumerBytes)
	}
	if owner := g.engine.Register(name, handler); owner != handler {
		return "", sharedName(name, owner, handler)
	}
	return name, g.engine.RefuseNesting(ctx)
}

// clip fits a note about a message, never part of its key, into a column or a log line.
func clip(s string) string { return s[:min(len(s), oncemill.MaxTopicBytes)] }

// copyIn returns the message for one run of a handler. Acking it reaches no broker.
func (j *job) copyIn(ctx context.Context, tx *engine.Tx) *message.Message {
	msg := j.msg.Copy()
	msg.Payload = bytes.Clone(msg.Payload)
	delete(msg.Metadata, wire.MetadataReplay)
	msg.SetContext(tx.Enter(ctx, j.record.Key))
	return msg
}

func (j *job) attrs(more ...any) []any {
	key := j.record.Key
	key.BizID, key.BizType = clip(key.BizID), clip(key.BizType)
	return append(append([]any{"messageId", j.record.MessageID, "topic", j.record.Topic}, engine.KeyAttrs(key)...), more...)
}

func (j *job) event(kind oncemill.EventKind, err error) oncemill.Event {
	return oncemill.Event{Kind: kind, Key: j.record.Key, Topic: j.topic, Message: j.msg, Count: 1, Err: err}
}
