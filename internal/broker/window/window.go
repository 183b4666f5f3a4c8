// Package window is the consuming half that every adapter shares. It keeps a
// bounded number of messages in flight, hands the messages of one key to the
// handler in sequence, and redelivers a nacked message after a back-off,
// ahead of the rest of its key.
//
// An adapter opens a [Source] for each thing that the broker can take away (a
// Kafka partition, an AMQP channel), adds what it reads, and learns each
// message's [Outcome] through a callback:
//
//	src := win.Source(partitionCtx)
//	defer src.Close()
//	var offsets window.Offsets
//	for rec := range records {
//		offsets.Track(rec.Offset)
//		err := src.Add(window.Item{Message: decode(rec), Delivery: where(rec), Done: func(o window.Outcome) {
//			if o == window.Acked {
//				mark(offsets.Ack(rec.Offset))
//			}
//		}})
//		if err != nil {
//			return
//		}
//	}
package window

import (
	"context"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"golang.org/x/sync/semaphore"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/wire/subscription"
)

// MaxBytes bounds the payloads and metadata that a window holds, whatever its
// size in messages. A larger message has the window to itself.
const MaxBytes = 32 << 20

// Config sizes a window. Every field must be positive.
type Config struct {
	// Size is the most messages in the window at once: with the handler, backing off, or
	// waiting behind their key.
	Size int
	// NackDelay is the wait after a first nack. It doubles up to MaxNackDelay.
	NackDelay, MaxNackDelay time.Duration
	// DrainTimeout is how long a handler may run on once its source has ended. Then its
	// context is cancelled, and unless it acks within a moment the message is released.
	DrainTimeout time.Duration
	// Names says what the subscription reads. A window that leaves it empty gives the
	// guard no way back into its channel.
	Names subscription.Names
	// End comes with Names. It ends the window's context, and so the subscription.
	End func()
}

// Outcome is how a message left the window.
type Outcome int

const (
	// Released means that the source or the window closed before an ack. The
	// broker must deliver the message again.
	Released Outcome = iota
	// Acked means that the handler is done with the message.
	Acked
	// Nacked means that the handler refused a message marked [Item.HandBack].
	Nacked
)

// Item is one message as the broker delivered it.
type Item struct {
	// Message is never changed or handed out: each delivery is a fresh copy.
	Message *message.Message
	// Delivery goes into the message's context, with Count raised by one for
	// each redelivery. Its Key orders a message that has no key in its metadata.
	Delivery oncemill.Delivery
	// HandBack ends the item at its first nack, for a broker that runs retries
	// itself. The rest of its key then goes ahead of it.
	HandBack bool
	// Done is called exactly once, on any goroutine, before the next message of
	// the key is delivered. The item keeps its place in the window until Done
	// returns. Done must not close the source or the window.
	Done func(Outcome)
}

// Window feeds one subscription's channel.
type Window struct {
	cfg    Config
	ctx    context.Context
	cancel context.CancelFunc
	// values is the parent of each message's context. It has ctx's values and never ends,
	// so that a running handler outlasts its source.
	values context.Context
	out    chan *message.Message
	// subscription is nil if Config.Names is empty.
	subscription *subscription.Subscription
	// room has a token for each message in the window. It is a channel because a
	// semaphore.Weighted allocates whenever it waits, which under a backlog is for every message.
	room     chan struct{}
	bytes    *semaphore.Weighted
	inFlight sync.WaitGroup
	closed   sync.Once

	mu       sync.Mutex
	schedule schedule[*entry]
}

// New returns a window whose messages' contexts have the values of ctx. When ctx
// ends the window delivers no more, but it must still be closed.
func New(ctx context.Context, cfg Config) *Window {
	ctx, cancel := context.WithCancel(ctx)
	w := &Window{
		cfg:    cfg,
		ctx:    ctx,
		cancel: cancel,
		values: context.WithoutCancel(ctx),
		out:    make(chan *message.Message),
		room:   make(chan struct{}, cfg.Size),
		bytes:  semaphore.NewWeighted(MaxBytes),
	}
	if cfg.Names.Topic != "" {
		w.subscription = subscription.New(ctx, cfg.End, cfg.Names, w.out, cfg.DrainTimeout)
		w.subscription.Greet()
	}
	return w
}

// Messages returns the channel that the handler reads. Close closes it.
func (w *Window) Messages() <-chan *message.Message { return w.out }

// Size returns the most messages that the window holds.
func (w *Window) Size() int { return w.cfg.Size }

// Drain does what [Source.Close] does for every source, and takes no more.
func (w *Window) Drain() {
	w.cancelBetweenAdds(w.cancel)
	w.inFlight.Wait()
}

// Close drains the window, then closes the channel.
func (w *Window) Close() {
	w.closed.Do(func() {
		w.Drain()
		if w.subscription != nil {
			w.subscription.Wait()
		}
		close(w.out)
	})
}

// cancelBetweenAdds makes sure that no Add is between its check of the
// context and its count in the wait groups, which are then safe to wait on.
func (w *Window) cancelBetweenAdds(cancel context.CancelFunc) {
	w.mu.Lock()
	defer w.mu.Unlock()
	cancel()
}

// step applies one change to the schedule and wakes whoever gets the turn.
func (w *Window) step(change func(*schedule[*entry])) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change(&w.schedule)
	if e, ok := w.schedule.next(); ok {
		e.turn <- struct{}{}
	}
}

// reserve waits until the window has room for e.
func (w *Window) reserve(ctx context.Context, e *entry) error {
	select {
	case w.room <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	err := w.bytes.Acquire(ctx, e.bytes)
	if err != nil {
		<-w.room
	}
	return err
}

func (w *Window) release(e *entry) {
	w.bytes.Release(e.bytes)
	<-w.room
}

// Source is a set of messages that the broker gives, and takes away, together.
type Source struct {
	w        *Window
	ctx      context.Context
	cancel   context.CancelFunc
	detach   func() bool
	inFlight sync.WaitGroup
	// ownedSince is the time of the first Add, or the first since Regained. A broker may open a
	// source long before it takes the messages from another consumer. The window's lock guards it.
	ownedSince time.Time
}

// Source opens a source, which ends with ctx, with the window, or on Close.
// All sources share the window's size and its order per key.
//
// It waits until the subscription's greeting has been read, so an adapter must not call
// it before its Subscribe returns, other than on another goroutine.
func (w *Window) Source(ctx context.Context) *Source {
	own, cancel := context.WithCancel(w.ctx)
	if ctx.Err() != nil {
		cancel()
	}
	s := &Source{w: w, ctx: own, cancel: cancel, detach: context.AfterFunc(ctx, cancel)}
	if w.subscription != nil {
		w.subscription.AwaitGreeting(own)
	}
	return s
}

// Regained says that another consumer may have had the source's messages for a while.
// It is for a broker that can take them away and give them back without saying so.
// Messages added from now on get a new [subscription.Arrival.OwnedSince].
func (s *Source) Regained() {
	s.w.mu.Lock()
	defer s.w.mu.Unlock()
	s.ownedSince = time.Time{}
}

// Add takes a message, blocking while the window is full. Messages of one key
// are delivered in the order of the calls. Add fails only when the source has
// ended, and then never calls Done.
func (s *Source) Add(item Item) error {
	w := s.w
	e := newEntry(s, item)
	if err := w.reserve(s.ctx, e); err != nil {
		return err
	}
	var err error
	w.step(func(sched *schedule[*entry]) {
		if err = s.err(); err == nil {
			if s.ownedSince.IsZero() {
				s.ownedSince = time.Now()
			}
			e.arrival = subscription.Arrival{Subscription: w.subscription, Original: item.Message, OwnedSince: s.ownedSince, Closing: s.ctx}
			w.inFlight.Add(1)
			s.inFlight.Add(1)
			sched.add(e.key, e)
		}
	})
	if err != nil {
		w.release(e)
		return err
	}
	go e.run()
	return nil
}

// err asks the window too, because a cancellation reaches sources one by one.
func (s *Source) err() error {
	if err := s.w.ctx.Err(); err != nil {
		return err
	}
	return s.ctx.Err()
}

// Done is closed when the source has ended.
func (s *Source) Done() <-chan struct{} { return s.ctx.Done() }

// Close releases the source's messages. A handler that is running may first finish,
// within the drain timeout, and its ack counts. Every Done has returned when Close does.
func (s *Source) Close() {
	s.detach()
	s.w.cancelBetweenAdds(s.cancel)
	s.inFlight.Wait()
}
