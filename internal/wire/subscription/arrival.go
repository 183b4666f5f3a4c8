package subscription

import (
	"context"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
)

// Arrival is how one message reached its handler.
type Arrival struct {
	// Subscription is nil where there is no way back into the channel.
	Subscription *Subscription
	// Original is the message before any middleware changed it. Nobody may change it.
	Original *message.Message
	// OwnedSince is a time at which this process already had the message's partition or
	// queue to itself, and since which it has kept it. Whatever an earlier owner stored
	// about the messages before this one was stored by then.
	OwnedSince time.Time
	// SharedKeys is set if the handler reads the topic from several brokers. The message's ordering
	// key then has an owner on each, and another owner may store a row for it at any time.
	SharedKeys bool
	// Closing ends when a shutdown or a rebalance begins. The message's own context
	// outlasts it, so that a running handler can finish. Nothing new should start.
	Closing context.Context
}

type arrivalKey struct{}

// WithArrival returns a context that carries a.
func WithArrival(ctx context.Context, a *Arrival) context.Context {
	return context.WithValue(ctx, arrivalKey{}, a)
}

// ArrivalFrom returns the arrival that a message's context carries, or nil.
func ArrivalFrom(ctx context.Context) *Arrival {
	a, _ := ctx.Value(arrivalKey{}).(*Arrival)
	return a
}

// IsClosing reports whether the subscription of the message in ctx has begun to give it up.
func IsClosing(ctx context.Context) bool {
	a := ArrivalFrom(ctx)
	return a != nil && a.Closing.Err() != nil
}

// UntilClosing returns a context for a wait that comes before a message's handler.
// It ends with ctx, and also when the message's subscription begins to give it up.
func UntilClosing(ctx context.Context) (_ context.Context, cancel func()) {
	a := ArrivalFrom(ctx)
	if a == nil {
		return ctx, func() {}
	}
	ctx, end := context.WithCancel(ctx)
	if a.Closing.Err() != nil {
		end()
	}
	stop := context.AfterFunc(a.Closing, end)
	return ctx, func() {
		stop()
		end()
	}
}
