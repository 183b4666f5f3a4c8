//go:build linux

package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/internal/backoff"
	"github.com/oncemill/oncemill/middleware"
	"github.com/oncemill/oncemill/store"
)

// stage is one of the two handlers. Each has a topic, a group and a ledger.
type stage string

const (
	payments  stage = "payments"
	shipments stage = "shipments"
)

var stages = []stage{payments, shipments}

const (
	groupSize  = 256
	maxBackoff = time.Second
)

var errShutDown = errors.New("shut down as asked")

func (w *worker) consume(ctx context.Context) error {
	w.plantings = w.Plan.plantings()
	brokers, err := w.openBrokers(ctx)
	if err != nil {
		return err
	}
	router, err := message.NewRouter(message.RouterConfig{}, watermill.NopLogger{})
	if err != nil {
		return err
	}
	cfg := middleware.Config{Outbox: w.box, MaxAttempts: w.Attempts, MaxBackoff: maxBackoff}
	if w.Guard == guardGroup || w.Guard == guardBatch || w.Guard == guardQueued {
		cfg.GroupSize = groupSize
	}
	if cfg.Cache, err = openCache(w.Cache); err != nil {
		return err
	}
	guard, err := middleware.NewGuard(w.store, cfg)
	if err != nil {
		return err
	}
	router.AddMiddleware(w.countDeliveries)
	if slices.Contains(realGuards, w.Guard) {
		guard.Install(router)
	}
	for _, s := range stages {
		w.addHandler(router, brokers, guard, s)
	}
	terminated := make(chan os.Signal, 1)
	signal.Notify(terminated, syscall.SIGTERM)
	ended := make(chan error, 1)
	go func() { ended <- router.Run(ctx) }()
	go func() {
		<-router.Running()
		w.ready()
	}()
	select {
	case err := <-ended:
		return err
	case <-terminated:
	}
	// The faults can make a shutdown time out. What that costs is for the audit to say.
	err = errors.Join(router.Close(), <-ended)
	for _, broker := range brokers {
		err = errors.Join(err, broker.Close())
	}
	if err != nil {
		w.log.Warn("consumer did not shut down cleanly", "error", err)
	}
	return errShutDown
}

func (w *worker) addHandler(router *message.Router, brokers map[string]*adapters.Broker, guard *middleware.Guard, s stage) {
	var subs []message.Subscriber
	for _, broker := range brokers {
		subs = append(subs, broker.Subscriber(w.Names.group(s)))
	}
	name, topic, sub := string(s), w.Names.topic(s), adapters.FanIn(subs...)
	switch w.Guard {
	case guardSingle, guardGroup, guardQueued:
		router.AddHandler(name, topic, sub, w.Names.topic(shipments), brokers[oldBroker].Publisher(), func(msg *message.Message) ([]*message.Message, error) {
			return w.apply(msg.Context(), s, []*message.Message{msg})
		})
	case guardBatch:
		guard.AddBatchHandler(router, name, topic, sub, func(ctx context.Context, msgs []*message.Message) error {
			return w.applyAndSend(ctx, s, msgs)
		})
	case guardRequeue:
		router.AddConsumerHandler(name, topic, sub, w.requeue(s))
	default:
		router.AddConsumerHandler(name, topic, sub, w.unguarded(s)).AddMiddleware(w.control(s))
	}
}

// apply is the business: a row in a ledger that has no unique index, and for a
// payment a message to ship it.
func (w *worker) apply(ctx context.Context, s stage, msgs []*message.Message) (outputs []*message.Message, err error) {
	w.pass(afterClaim)
	ids := make([]int, len(msgs))
	for i, msg := range msgs {
		if ids[i], err = strconv.Atoi(string(msg.Payload)); err != nil {
			return nil, oncemill.Permanent(err)
		}
		if s == payments && w.Plan.ships(ids[i]) {
			out := message.NewMessage("s"+string(msg.Payload), msg.Payload)
			out.Metadata.Set(oncemill.MetadataKey, w.accountKey(ids[i]))
			out.SetContext(msg.Context())
			outputs = append(outputs, out)
		}
	}
	if err := w.writeEffects(ctx, s, ids); err != nil {
		return nil, err
	}
	if err := w.fail(s, ids); err != nil {
		return nil, err
	}
	w.pass(afterHandler)
	return outputs, nil
}

func (w *worker) writeEffects(ctx context.Context, s stage, ids []int) error {
	insert := w.Names.insertEffects(s, ids)
	if w.Guard == guardQueued {
		return store.QueueExpect(ctx, int64(len(ids)), insert)
	}
	tx, err := store.Tx(ctx)
	if err == nil {
		_, err = tx.ExecContext(ctx, insert)
	}
	return err
}

func (w *worker) applyAndSend(ctx context.Context, s stage, msgs []*message.Message) error {
	outputs, err := w.apply(ctx, s, msgs)
	if err != nil {
		return err
	}
	return w.box.Publish(w.Names.topic(shipments), outputs...)
}

// countDeliveries counts deliveries, holds those that a fault needs in the broker, and marks each message that is about to be acked.
func (w *worker) countDeliveries(next message.HandlerFunc) message.HandlerFunc {
	return func(msg *message.Message) ([]*message.Message, error) {
		w.board.deliveries.Add(1)
		s := stage(message.HandlerNameFromCtx(msg.Context()))
		id, malformed := strconv.Atoi(string(msg.Payload))
		inMiddle := s == payments && id/w.Plan.Block == w.Plan.middle()/w.Plan.Block
		for w.board.gated.Load() || inMiddle && w.board.holding.Load() {
			if !backoff.Sleep(msg.Context(), allowancePoll) {
				return nil, msg.Context().Err()
			}
		}
		outputs, err := next(msg)
		switch {
		case err != nil || malformed != nil:
		case s == shipments:
			w.board.shipped.set(id)
		case strings.HasPrefix(msg.UUID, string(originals)):
			w.board.paid.set(id)
		default:
			w.board.repeated.set(id)
		}
		return outputs, err
	}
}
