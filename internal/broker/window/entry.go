package window

import (
	"bytes"
	"cmp"
	"context"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/backoff"
	"github.com/oncemill/oncemill/internal/wire/subscription"
)

// entry is one message's stay in the window, on a goroutine of its own.
type entry struct {
	Item

	src     *Source
	key     string
	arrival subscription.Arrival
	// bytes is its share of [MaxBytes].
	bytes int64
	// turn tells the entry that it may go to the handler. At most one such signal is outstanding.
	turn chan struct{}
}

func newEntry(src *Source, item Item) *entry {
	item.Delivery.Count = max(item.Delivery.Count, 1)
	size := len(item.Message.Payload)
	for name, value := range item.Message.Metadata {
		size += len(name) + len(value)
	}
	return &entry{
		Item:  item,
		src:   src,
		key:   cmp.Or(item.Message.Metadata.Get(oncemill.MetadataKey), item.Delivery.Key),
		bytes: int64(min(size, MaxBytes)),
		turn:  make(chan struct{}, 1),
	}
}

func (e *entry) run() {
	w := e.src.w
	e.Done(e.deliverUntilSettled())
	w.step(func(s *schedule[*entry]) { s.remove(e.key, e) })
	w.release(e)
	e.src.inFlight.Done()
	w.inFlight.Done()
}

func (e *entry) deliverUntilSettled() Outcome {
	w := e.src.w
	for delay := w.cfg.NackDelay; ; delay = backoff.Double(delay, w.cfg.MaxNackDelay) {
		outcome := e.deliver()
		if outcome != Nacked || e.HandBack {
			return outcome
		}
		if !backoff.Sleep(e.src.ctx, delay) {
			return Released
		}
		e.Delivery.Count++
		w.step(func(s *schedule[*entry]) { s.retry(e) })
	}
}

// deliver waits for its turn, hands out one copy, and waits for the answer.
func (e *entry) deliver() Outcome {
	w := e.src.w
	select {
	case <-e.turn:
	case <-e.src.Done():
	}
	// The turn may have come from the release of an earlier message of this key,
	// which this one must not overtake.
	if e.src.err() != nil {
		return Released
	}

	ctx, cancel := context.WithCancel(oncemill.WithDelivery(subscription.WithArrival(w.values, &e.arrival), e.Delivery))
	defer cancel()
	msg := e.Message.Copy()
	msg.Payload = bytes.Clone(msg.Payload) // a handler may decode in place, then nack
	msg.SetContext(ctx)
	acked, nacked := msg.Acked(), msg.Nacked()

	select {
	case w.out <- msg:
		w.step((*schedule[*entry]).taken)
	case <-e.src.Done():
		return Released
	}

	select {
	case <-acked:
		return Acked
	case <-nacked:
		// A nack caused by the closing says nothing about the message.
		if e.src.err() != nil {
			return Released
		}
		return Nacked
	case <-e.src.Done():
	}

	if subscription.AwaitLastAnswer(acked, nacked, w.cfg.DrainTimeout, cancel) {
		return Acked
	}
	return Released
}
