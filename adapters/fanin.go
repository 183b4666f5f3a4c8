package adapters

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill/internal/wire/subscription"
)

// FanIn returns a subscriber that reads each topic from all of subs, which are usually one
// group's subscribers on several brokers. A guarded handler that reads from it keeps one set of
// records, so a message that comes from two brokers is applied once.
//
// Each broker keeps the order of its own messages, and one that is down holds up no other.
// Subscribe fails if it fails for any of subs, so open the brokers with [Config.ConnectLater].
// If one subscription ends for good, as when its broker is closed, that is logged and the
// others end too: a handler must not look well while it misses a broker's messages.
//
// Close closes all of subs. FanIn of one subscriber is that subscriber.
func FanIn(subs ...message.Subscriber) message.Subscriber {
	if len(subs) == 1 && subs[0] != nil {
		return subs[0]
	}
	return &fanIn{subs: slices.Clone(subs), life: newLifetime()}
}

type fanIn struct {
	subs []message.Subscriber
	life *lifetime
}

func (f *fanIn) Subscribe(ctx context.Context, topic string) (<-chan *message.Message, error) {
	if len(f.subs) == 0 || slices.Contains(f.subs, nil) {
		return nil, errors.New("adapters: FanIn needs at least one subscriber, and none may be nil")
	}
	if !f.life.enter() {
		return nil, errors.New("adapters: the fan-in is closed")
	}
	ctx, end := context.WithCancel(ctx)
	detach := context.AfterFunc(f.life.ctx, end)

	feeds := make([]*subscription.Feed, len(f.subs))
	err := f.each(func(i int, sub message.Subscriber) (err error) {
		feed := &subscription.Feed{Closed: func() {
			if ctx.Err() == nil && f.life.ctx.Err() == nil {
				loggerOf(sub).WarnContext(ctx, "one subscription of a fan-in has ended, so the others end too, and their handler stops",
					"topic", topic, "subscriber", i+1)
			}
		}}
		if feed.Messages, err = sub.Subscribe(feed.Greeting.Ask(ctx), topic); err == nil {
			feeds[i] = feed
		}
		return err
	})
	if err != nil {
		end() // Merge then only hands back what the others have delivered, and waits for them to close
	}
	feeds = slices.DeleteFunc(feeds, func(feed *subscription.Feed) bool { return feed == nil })
	messages := subscription.Merge(ctx, end, topic, feeds, func() {
		detach()
		f.life.leave()
	})
	if err != nil {
		return nil, err
	}
	return messages, nil
}

// SubscribeInitialize implements [message.SubscribeInitializer], for those of subs that do.
func (f *fanIn) SubscribeInitialize(topic string) error {
	return f.each(func(_ int, sub message.Subscriber) error {
		if initializer, ok := sub.(message.SubscribeInitializer); ok {
			return initializer.SubscribeInitialize(topic)
		}
		return nil
	})
}

func (f *fanIn) Close() error {
	f.life.cancel()
	defer f.life.end() // last, because a foreign subscriber may keep its channel open until its own Close
	return f.each(func(_ int, sub message.Subscriber) error { return sub.Close() })
}

// each calls do for all the subscribers at once, so that a silent broker delays no other.
func (f *fanIn) each(do func(i int, sub message.Subscriber) error) error {
	errs := make([]error, len(f.subs))
	var calls sync.WaitGroup
	for i, sub := range f.subs {
		if sub == nil {
			continue
		}
		calls.Go(func() {
			if err := do(i, sub); err != nil {
				errs[i] = fmt.Errorf("subscriber %d of the fan-in: %w", i+1, err)
			}
		})
	}
	calls.Wait()
	return errors.Join(errs...)
}

func loggerOf(sub message.Subscriber) *slog.Logger {
	if ours, ok := sub.(*subscriber); ok {
		return ours.broker.cfg.Logger.With("broker", ours.broker.cfg, "group", ours.group)
	}
	return slog.Default()
}
