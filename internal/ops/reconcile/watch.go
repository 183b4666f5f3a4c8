package reconcile

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/oncemill/oncemill/internal/backoff"
	"github.com/oncemill/oncemill/internal/database/schema"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/wire"
)

// Job is a check that is repeated.
type Job struct {
	// Request has no From or To. With no Topic, the job checks each topic that has a route and a consumer.
	Request
	// Since is how far back each round looks, and Interval the time between rounds.
	Since, Interval time.Duration
}

// Watch runs a job until ctx ends, and then returns nil. Of the processes that run the same
// job, one does each round. A round that fails is logged. Watch fails only if it cannot start.
func Watch(ctx context.Context, producer *engine.Engine, consumerDBs []*engine.Engine, job Job) error {
	err := producer.Allows(schema.Reporting)
	if job.Resend {
		err = errors.Join(err, producer.Allows(schema.Resending))
	}
	if err != nil {
		return err
	}
	w := watcher{Job: job, producer: producer, consumerDBs: orProducer(consumerDBs, producer), warned: map[string]string{}}
	for {
		w.round(ctx)
		// A turn is looked for more often than it comes, so that a process that has just missed one is not a whole interval late.
		if !backoff.Sleep(ctx, job.Interval/4) {
			return nil
		}
	}
}

type watcher struct {
	Job
	producer    *engine.Engine
	consumerDBs []*engine.Engine
	// warned has the last warning on each subject, which is not logged again.
	warned map[string]string
}

// warn logs a state that lasts when it begins or changes. An empty text ends it.
func (w *watcher) warn(ctx context.Context, subject, text string) {
	if w.warned[subject] != text && text != "" && ctx.Err() == nil {
		w.producer.Logger().WarnContext(ctx, "reconciling is incomplete", "about", subject, "reason", text)
	}
	w.warned[subject] = text
}

func (w *watcher) round(ctx context.Context) {
	topics, err := w.topics(ctx)
	if err == nil && len(topics) == 0 {
		err = errors.New("no topic that has been sent to has such a consumer in these databases")
	}
	w.warn(ctx, "the topics", textOf(err))
	for _, topic := range topics {
		w.warn(ctx, "topic "+topic, textOf(w.check(ctx, topic)))
	}
}

func textOf(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

func (w *watcher) topics(ctx context.Context) (topics []string, _ error) {
	if w.Topic != "" {
		return []string{w.Topic}, nil
	}
	routes, err := w.producer.Tables().Routes.All(ctx)
	if err != nil {
		return nil, err
	}
	read := map[string]bool{}
	for _, db := range w.consumerDBs {
		rows, err := db.Tables().Consumers.All(ctx, nil)
		if err != nil {
			return nil, err
		}
		for _, row := range rows {
			read[row.Topic] = read[row.Topic] || slices.Contains(w.Consumers, row.Name) || (len(w.Consumers) == 0 && row.DroppedIn == 0)
		}
	}
	for _, route := range routes {
		if read[route.Topic] {
			topics = append(topics, route.Topic)
		}
	}
	return topics, nil
}

// check runs the job on a topic, if it is this process's turn.
func (w *watcher) check(ctx context.Context, topic string) error {
	req := w.Request
	req.Topic, req.unattended = topic, true
	if w.Topic == "" {
		req.Consumers = nil // each name is of only one of the topics
	}
	consumers, _, err := findConsumers(ctx, w.consumerDBs, topic, req.Consumers)
	if err != nil {
		return err
	}
	var names []string
	for _, c := range consumers {
		if len(w.Consumers) == 0 || slices.ContainsFunc(w.Consumers, func(name string) bool { return slices.Contains(c.names, name) }) {
			names = append(names, c.row.Name)
		}
	}
	if len(names) == 0 {
		return nil
	}
	if len(w.Consumers) > 0 {
		req.Consumers = names
	}
	// Jobs that differ in what they do take no turns with each other.
	slices.Sort(names)
	name := fmt.Sprintf("\x00job %x", wire.Sum(fmt.Appendf(nil, "%q %v %v %v", names, w.Since, w.Grace, w.Resend))[:16])
	if mine, err := w.producer.Tables().Reconciliations.Claim(ctx, topic, name, w.Interval); err != nil || !mine {
		return err
	}
	if req.From, err = w.from(ctx, topic, names); err != nil {
		return err
	}
	report, err := Run(ctx, w.producer, w.consumerDBs, req)
	if err != nil {
		return err
	}
	w.log(ctx, report)
	return report.NotStored
}

// from reaches back to an earlier finding, so that the finding is cleared when its messages arrive.
func (w *watcher) from(ctx context.Context, topic string, consumers []string) (time.Time, error) {
	t := w.producer.Tables()
	now, nowErr := t.Now(ctx)
	results, err := t.Reconciliations.All(ctx)
	from := now.Add(-w.Since)
	for _, r := range results {
		if r.Topic == topic && r.Missing > 0 && slices.Contains(consumers, r.Consumer) && r.MissingSince.Before(from) {
			from = r.MissingSince
		}
	}
	return from, errors.Join(nowErr, err)
}

func (w *watcher) log(ctx context.Context, r Report) {
	log := w.producer.Logger()
	for _, c := range r.Consumers {
		w.warn(ctx, "consumer "+c.Name, c.Unreconcilable)
		if c.Missing > 0 {
			log.ErrorContext(ctx, "a consumer is missing messages that were sent", "topic", r.Topic, "consumer", c.Name, "missing", c.Missing, "since", c.OldestMissing)
		}
	}
	if r.Resent > 0 {
		log.WarnContext(ctx, "missing messages are sent again, to every group of their topic", "topic", r.Topic, "messages", r.Resent)
		for _, c := range slices.Concat(r.Consumers, r.Others) {
			if c.ResendRisk != "" {
				log.WarnContext(ctx, "a consumer may act on messages that are sent again", "topic", r.Topic, "consumer", c.Name, "reason", c.ResendRisk)
			}
		}
	}
	for why, n := range r.Hindered {
		if w.Resend {
			log.WarnContext(ctx, "missing messages are not sent again", "topic", r.Topic, "messages", n, "reason", string(why))
		}
	}
	r.From = time.Time{} // a log that is trimmed to about the span's length is no news
	w.warn(ctx, "the sent log", r.LogGap())
	log.DebugContext(ctx, "reconciled", "topic", r.Topic, "sent", r.Sent, "applied", r.Applied, "missing", r.Missing)
}
