// Package reconcile checks that every message which an outbox has sent has reached each
// consumer, and sends again what a broker has lost.
//
// It compares the relay's sent log with the consumers' records, waiting messages and dead
// letters. [Run] checks once, and [Watch] keeps checking. Both store their result in the
// producer's database, where the console and metrics.Watch read it.
package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/ops/reconcile"
	"github.com/oncemill/oncemill/store"
)

// Config says what to check.
type Config struct {
	// Topic is needed by [Run]. Without one, [Watch] checks every topic that has been sent
	// to and has a registered consumer.
	Topic string
	// Stores are those of the consumers, and may be of any kinds. The default is the producer's.
	Stores []*store.Store
	// Consumers names those to check. The default is all that are registered for the topic.
	Consumers []string
	// Since is how far back to check. The default is 24 hours.
	Since time.Duration
	// Grace is how long a message may be on its way before it is missing. A message is not
	// sent again within that time of its last sending. The default is 5 minutes.
	Grace time.Duration
	// Resend puts each missing message back into the outbox, under its own id. It then reaches
	// every group of its topic. One with no guard, or keyed by offset, acts on it again.
	Resend bool
	// OnMissing, if set, is called for each missing message, in the order of sending. An error ends the run.
	OnMissing func(Message) error
	// Interval is the time between the rounds of [Watch]. The default is 10 minutes, and the least 1s.
	Interval time.Duration
}

// Message is one that was sent, and of which a consumer has no trace.
type Message struct {
	Topic string
	// Key is the operation, and has no Consumer. Consumers names those that miss it.
	Key       oncemill.Key
	Consumers []string
	// SentAt is when it was first sent.
	SentAt time.Time
	// CannotResend is the reason if it cannot be sent again now, as when it was erased.
	CannotResend string
}

// Report is what a run has found.
type Report struct {
	// Sent counts operations, however often each was sent. Applied counts those that every consumer
	// has applied, and Missing those that any is missing. Neither includes an unreconcilable consumer.
	Sent, Applied, Missing int64
	// Resent counts the missing ones that went back into the outbox.
	Resent    int64
	Consumers []Consumer
	// Warnings says what could not be checked, as when the log does not cover the span.
	Warnings []string
}

// Consumer has one consumer's counts, which add up to [Report.Sent].
type Consumer struct {
	Name string
	// Unreconcilable is the reason if its keys cannot be looked up. All its counts are then 0.
	Unreconcilable string

	Applied, Waiting, Dead, Discarded, Missing int64
	// Of these it has no trace, but they are not missing: they were sent within the grace, their
	// records may have been pruned, they came before it began, or the log gives no key for them.
	TooRecent, PastRetention, BeforeStart, Unidentified int64
}

// Run checks one topic of the producer's outbox. Missing messages are no error. It is an
// error if the topic has no registered consumer, or not one of those that are named.
func Run(ctx context.Context, producer *store.Store, cfg Config) (Report, error) {
	job, stores, err := cfg.job(producer)
	if err != nil {
		return Report{}, err
	}
	now, err := engine.Of(producer).Now(ctx)
	if err != nil {
		return Report{}, fmt.Errorf("reconcile: %w", err)
	}
	job.From = now.Add(-job.Since)
	found, err := reconcile.Run(ctx, engine.Of(producer), stores, job.Request)
	if err != nil {
		return Report{Resent: found.Resent}, fmt.Errorf("reconcile: %w", err)
	}
	report := Report{Sent: found.Sent, Applied: found.Applied, Missing: found.Missing, Resent: found.Resent, Warnings: found.Warnings()}
	for _, c := range found.Consumers {
		report.Consumers = append(report.Consumers, Consumer{
			Name: c.Name, Unreconcilable: c.Unreconcilable,
			Applied: c.Applied, Waiting: c.Waiting, Dead: c.Dead, Discarded: c.Discarded, Missing: c.Missing,
			TooRecent: c.TooRecent, PastRetention: c.PastRetention, BeforeStart: c.BeforeStart, Unidentified: c.Unidentified,
		})
	}
	return report, nil
}

// Watch checks now and at every interval until ctx ends, and then returns nil. Any number of
// processes may call it, and one of them does each round. It logs what it finds, and a round
// that fails. It returns an error at once if cfg is invalid, or the producer's user lacks a right.
//
// With Resend it sends nothing for a consumer that is paused or not running.
func Watch(ctx context.Context, producer *store.Store, cfg Config) error {
	job, stores, err := cfg.job(producer)
	if err == nil {
		if err = reconcile.Watch(ctx, engine.Of(producer), stores, job); err != nil {
			err = fmt.Errorf("reconcile: %w", err)
		}
	}
	if err != nil && producer != nil {
		// It is often started with a go statement, which drops the error.
		engine.Of(producer).Logger().ErrorContext(ctx, "reconciling cannot start", "error", err)
	}
	return err
}

func (cfg Config) job(producer *store.Store) (job reconcile.Job, stores []*engine.Engine, _ error) {
	job.Topic, job.Consumers, job.Resend = cfg.Topic, slices.Clone(cfg.Consumers), cfg.Resend
	job.Since, job.Grace, job.Interval = cmp.Or(cfg.Since, 24*time.Hour), cmp.Or(cfg.Grace, 5*time.Minute), cmp.Or(cfg.Interval, 10*time.Minute)
	switch {
	case producer == nil || slices.Contains(cfg.Stores, nil):
		return job, nil, errors.New("reconcile: a store is nil")
	case job.Since < 0 || job.Grace < 0:
		return job, nil, errors.New("reconcile: Since or Grace is negative")
	case job.Grace >= job.Since:
		return job, nil, fmt.Errorf("reconcile: the Grace of %s must be shorter than Since, or no message could be found missing", job.Grace)
	case job.Interval < time.Second:
		return job, nil, fmt.Errorf("reconcile: the Interval is %s, and must be at least 1s", job.Interval)
	}
	for _, st := range cfg.Stores {
		stores = append(stores, engine.Of(st))
	}
	if cfg.OnMissing != nil {
		job.OnMissing = func(m reconcile.Message) error {
			return cfg.OnMissing(Message{Topic: m.Topic, Key: m.Key, Consumers: m.Consumers, SentAt: m.SentAt, CannotResend: string(m.Hindrance)})
		}
	}
	return job, stores, nil
}
