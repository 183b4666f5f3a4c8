//go:build linux

package main

import (
	"context"
	"errors"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	stock "github.com/ThreeDotsLabs/watermill/message/router/middleware"

	"github.com/oncemill/oncemill"
)

// unguarded does the guarded handler's work in a transaction with no record.
func (w *worker) unguarded(s stage) message.NoPublishHandlerFunc {
	return func(msg *message.Message) error {
		return w.store.InTx(msg.Context(), func(ctx context.Context) error {
			inTx := msg.Copy()
			inTx.SetContext(ctx)
			return w.applyAndSend(ctx, s, []*message.Message{inTx})
		})
	}
}

// requeue applies each order once, but sends one that fails to the back of its topic, and drops a bad one.
func (w *worker) requeue(s stage) message.NoPublishHandlerFunc {
	return func(msg *message.Message) error {
		own := msg.Copy()
		key := oncemill.Key{Consumer: string(s), BizID: string(msg.Payload)}
		_, err := w.store.Once(msg.Context(), key, func(ctx context.Context) error {
			own.SetContext(ctx)
			return w.applyAndSend(ctx, s, []*message.Message{own})
		})
		if errors.Is(err, errBad) {
			return nil
		} else if !errors.Is(err, errFlaky) {
			return err
		}
		time.Sleep(retryPause)
		return w.store.InTx(msg.Context(), func(ctx context.Context) error {
			own.SetContext(ctx)
			return w.box.Publish(w.Names.topic(s), own)
		})
	}
}

// control returns a flawed stand-in for the guard, to show that the audit can fail.
func (w *worker) control(s stage) message.HandlerMiddleware {
	bizID := func(msg *message.Message) string { return msg.Metadata.Get(oncemill.MetadataBizID) }
	switch w.Guard {
	case guardWatermill:
		return (&stock.Deduplicator{KeyFactory: func(msg *message.Message) (string, error) { return bizID(msg), nil }}).Middleware
	case guardSplit:
		return func(next message.HandlerFunc) message.HandlerFunc {
			return func(msg *message.Message) ([]*message.Message, error) {
				key := oncemill.Key{Consumer: string(s), BizID: bizID(msg)}
				first, err := w.store.Once(msg.Context(), key, func(context.Context) error { return nil })
				if err != nil || !first {
					return nil, err
				}
				return next(msg)
			}
		}
	}
	return func(next message.HandlerFunc) message.HandlerFunc { return next }
}
