package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/internal/backoff"
	"github.com/oncemill/oncemill/internal/broker/driver"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/settings"
	"github.com/oncemill/oncemill/store"
)

// firstPruneDelay leaves time to read the log and to stop a release with a wrong retention.
const firstPruneDelay = 10 * time.Minute

// deletionLag is how long a message may outlast its broker's retention. Brokers delete whole
// files, and Kafka by default fills one for a week.
const deletionLag = 7 * 24 * time.Hour

// prune removes old records until ctx ends. A pruned key is a new key, so it says at the
// start what it will do, and before each round makes sure that no repeat can still come.
func (s *Service) prune(ctx context.Context) error {
	r := s.cfg.Retention
	r.Age, r.Interval = cmp.Or(r.Age, store.DefaultRetention), cmp.Or(r.Interval, time.Hour)
	switch {
	case r.Age < time.Second || r.Interval < 0:
		return errors.New("Config.Retention needs an Age of at least 1s, and an Interval above 0")
	case r.Age == adapters.Forever:
		s.log.InfoContext(ctx, "records are kept for ever")
		return nil
	}
	pause := min(firstPruneDelay, r.Interval)
	s.log.InfoContext(ctx, "records are pruned after their retention, unless the broker could still repeat their messages",
		"retention", settings.FormatSpan(r.Age), "first_round_in", pause)
	select {
	case <-s.running: // so the handlers' topics exist, and their consumers are registered
	case <-ctx.Done():
		return nil
	}
	s.retentions = map[topicAt]retention{}
	s.mayPrune(ctx, r.Age) // to warn at the start
	for ; backoff.Sleep(ctx, pause); pause = r.Interval {
		if !s.mayPrune(ctx, r.Age) {
			continue
		}
		if _, err := s.store.Prune(ctx, r); err != nil && ctx.Err() == nil {
			s.log.WarnContext(ctx, "pruning failed, and will be tried again", "error", err)
		}
	}
	return nil
}

func (s *Service) mayPrune(ctx context.Context, age time.Duration) bool {
	err := s.checkRetention(ctx, age)
	if err != nil && ctx.Err() == nil {
		s.log.WarnContext(ctx, "records are not being pruned", "retention", settings.FormatSpan(age), "reason", err)
	}
	return err == nil
}

// checkRetention covers every consumer in the tables, because a round prunes the records of all.
func (s *Service) checkRetention(ctx context.Context, age time.Duration) error {
	e := engine.Of(s.store)
	consumers, err := e.Tables().Consumers.All(ctx, e.Pool())
	if err != nil {
		return err
	}
	checked := map[topicAt]bool{}
	for _, c := range consumers {
		if c.Service != s.cfg.Name && s.cfg.Retention.Age == 0 {
			return fmt.Errorf("the tables also hold the records of the service %q: set database.retention to an age that suits both", c.Service)
		}
		own := slices.IndexFunc(s.handlers, func(h handler) bool { return s.consumerOf(h) == c.Name })
		for _, name := range s.brokerNames() {
			at := topicAt{c.Topic, name}
			if c.Topic == "" || checked[at] || own >= 0 && !s.handlers[own].reads(name) {
				continue
			}
			err := s.checkTopic(ctx, at, age)
			// Any other consumer need not read from every broker.
			if own < 0 && len(s.brokers) > 1 && (oncemill.IsPermanent(err) || errors.Is(err, driver.ErrNoTopic)) && s.brokers[name].Check(ctx) == nil {
				continue
			} else if err != nil {
				return err
			}
			checked[at] = true
		}
	}
	return nil
}

// topicAt is a topic on the named broker.
type topicAt struct{ topic, broker string }

// retention is a broker's answer, and when it was given.
type retention struct {
	kept time.Duration
	at   time.Time
}

func (s *Service) checkTopic(ctx context.Context, at topicAt, age time.Duration) error {
	b := s.brokers[at.broker]
	switch kept, err := s.retentionOf(ctx, at); {
	case errors.Is(err, errors.ErrUnsupported):
		s.log.InfoContext(ctx, "the broker's retention cannot be read: make sure that it is shorter than the records'",
			"broker", b.Config(), "topic", at.topic, "reason", err)
	case err != nil:
		return err
	case kept == adapters.Forever:
		return fmt.Errorf("the broker %s keeps the topic %q for ever, and could deliver its messages again: "+
			"limit its history, prune with the CLI when you know that to be safe, or set database.retention to forever", b.Config(), at.topic)
	case kept > 0 && kept >= age-deletionLag:
		return fmt.Errorf("the broker %s keeps the topic %q for %s, and could deliver its messages again: "+
			"set database.retention to over %s more than that", b.Config(), at.topic, settings.FormatSpan(kept), settings.FormatSpan(deletionLag))
	}
	return nil
}

// retentionOf goes by the last answer while one of several brokers is down, so that its outage
// does not stop the pruning for all. The time since is added, because it deletes nothing meanwhile.
func (s *Service) retentionOf(ctx context.Context, at topicAt) (time.Duration, error) {
	kept, err := s.brokers[at.broker].Retention(ctx, at.topic)
	last, known := s.retentions[at]
	switch {
	case err == nil:
		s.retentions[at] = retention{kept, time.Now()}
	case !known || len(s.brokers) == 1 || !errors.Is(err, oncemill.ErrUnavailable):
	case last.kept == 0 || last.kept == adapters.Forever:
		return last.kept, nil
	default:
		return max(last.kept, last.kept+time.Since(last.at).Truncate(time.Hour)), nil // the sum may overflow
	}
	return kept, err
}
