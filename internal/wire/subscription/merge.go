package subscription

// This file joins the subscriptions of several brokers into one. The guard sees only that
// one, so a handler is one member of the registry, and has one way back for its waiting
// rows, whichever of the brokers is down.

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
)

// Feed is one of the subscriptions that [Merge] joins.
type Feed struct {
	// Greeting must have been asked of the Subscribe that returned Messages.
	Greeting Greeting
	Messages <-chan *message.Message
	// Closed is called when Messages has been closed.
	Closed func()
}

// Merge returns one channel with the messages of all the feeds. They must have subscribed with
// ctx, which end cancels. If one feed closes, all are ended. Once they have all closed, and
// nobody holds the merged subscription, the channel is closed and done is called.
func Merge(ctx context.Context, end func(), topic string, feeds []*Feed, done func()) <-chan *message.Message {
	out := make(chan *message.Message)
	names, grace := describe(topic, feeds)
	merged := New(ctx, end, names, out, grace)
	merged.Greet()
	var open sync.WaitGroup
	for _, feed := range feeds {
		open.Go(func() {
			merged.forward(feed)
			feed.Closed()
			end()
		})
	}
	go func() {
		defer done()
		open.Wait()
		merged.Wait()
		close(out)
	}()
	return out
}

// describe returns the first group that is known, the latest start, and the longest grace.
func describe(topic string, feeds []*Feed) (names Names, grace time.Duration) {
	names.Topic = topic
	var known []Names
	for _, feed := range feeds {
		s := feed.Greeting.Answered()
		if s == nil {
			grace = max(grace, ForeignGrace)
			continue
		}
		if grace = max(grace, s.grace); s.Group != "" {
			known = append(known, s.Names)
		}
		if s.SkipsBefore.After(names.SkipsBefore) {
			names.SkipsBefore = s.SkipsBefore
		}
	}
	if len(known) == 0 {
		return names, grace
	}
	names.Group = known[0].Group
	// The feeds count as one subscription, or the registry would take one for another handler's.
	names.Groups = func() []string {
		all := []string{known[0].Group}
		for _, feed := range known {
			groups := slices.Clone(feed.Groups())
			if i := slices.Index(groups, feed.Group); i >= 0 {
				groups = slices.Delete(groups, i, i+1)
			}
			all = append(all, groups...)
		}
		return all
	}
	return names, grace
}

// forward passes a feed's messages on until its channel closes. Their acks go straight to their broker.
func (s *Subscription) forward(feed *Feed) {
	s.AwaitGreeting(s.ctx)
	var firstAt time.Time
	for msg := range feed.Messages {
		if feed.Greeting.Is(msg) {
			msg.Ack()
			continue
		}
		if firstAt.IsZero() {
			firstAt = time.Now()
		}
		if a := ArrivalFrom(msg.Context()); a != nil && a.Subscription != nil && a.Subscription == feed.Greeting.Answered() {
			// A due row enters after any decorator around the feed, so it must be stored as it is here.
			msg.SetContext(WithArrival(msg.Context(),
				&Arrival{Subscription: s, Original: deepCopy(msg), OwnedSince: a.OwnedSince, SharedKeys: true, Closing: a.Closing}))
		} else {
			s.Adopt(msg, firstAt).SharedKeys = true
		}
		if !s.send(msg) {
			msg.Nack()
		}
	}
}
