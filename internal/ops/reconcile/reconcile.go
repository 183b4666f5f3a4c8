// Package reconcile compares the sent log with what each consumer has stored, and sends
// lost messages again. It holds a few pages of the log at a time, however long that is.
//
//	reconcile.go  a run: the request, and the loop over the pages
//	report.go     the verdicts, their counts, and the warnings
//	log.go        turns the log's rows into operations, each once
//	consumers.go  finds a topic's consumers in the registries
//	judge.go      finds one consumer's verdicts, and why none is wrongly "missing"
//	resend.go     puts missing messages back into the outbox
//	results.go    stores what a run has found
//	watch.go      the background job
package reconcile

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/database/schema"
	"github.com/oncemill/oncemill/internal/engine"
)

// ErrNoConsumer is in the error for a topic with no registered consumer, and for a name
// that is not one of its consumers.
var ErrNoConsumer = errors.New("no such consumer")

// Request says what to check.
type Request struct {
	Topic string
	// Consumers names those to check. The default is all that are registered for the topic.
	Consumers []string
	// From and To bound the times of sending, by the clock of the producer's database.
	// A zero From is the whole log, and a zero To is now.
	From, To time.Time
	// Grace is how long a message may be on its way before it is missing, and how long
	// after a sending it is not sent again. Zero is none.
	Grace time.Duration
	// Resend puts the missing messages back into the outbox.
	Resend bool
	// Unstored keeps the result out of the table that the console and the alert read.
	Unstored bool
	// Dismiss forgets what earlier runs have found on the topic.
	Dismiss bool

	// OnMissing, if set, is called for each missing message, in the order of sending. An error ends the run.
	OnMissing func(Message) error
	// Progress, if set, is told of each number of the log's rows that have been checked.
	Progress func(rows int)

	// unattended keeps a job from sending, in every round, the whole backlog of a consumer that is stopped.
	unattended bool
}

// Message is an operation that some consumers are missing.
type Message struct {
	Topic string
	// Key has no Consumer.
	Key                    oncemill.Key
	MessageID, OrderingKey string
	// SentAt is when it was first sent.
	SentAt    time.Time
	Consumers []string
	// Hindrance says why it is not sent again. Without [Request.Resend] it says why it would not be.
	Hindrance Hindrance
}

func (req Request) validate(producer *engine.Engine) error {
	switch {
	case req.Topic == "" || len(req.Topic) > oncemill.MaxTopicBytes:
		return fmt.Errorf("the topic must be 1 to %d bytes", oncemill.MaxTopicBytes)
	case req.Grace < 0:
		return errors.New("the grace is negative")
	case !req.To.IsZero() && req.From.After(req.To):
		return errors.New("the span ends before it begins")
	case req.Resend:
		return producer.Allows(schema.Resending)
	}
	return nil
}

// run is one call of [Run].
type run struct {
	Request
	producer *engine.Engine
	// now is the time at the start, by the producer's database.
	now time.Time
	// consumers is all of the topic's, including those that were not asked for.
	consumers []*consumer
	// retired names those that have been merged away or dropped.
	retired []owner
	// firstSentAt is the time of the first message that was checked.
	firstSentAt time.Time
	report      Report
}

// Run checks one topic. With no consumerDBs, the consumers are looked for in the producer's
// database. The result is stored there too, unless the engine or its user can only read.
func Run(ctx context.Context, producer *engine.Engine, consumerDBs []*engine.Engine, req Request) (Report, error) {
	if err := req.validate(producer); err != nil {
		return Report{}, err
	}
	r := &run{Request: req, producer: producer}
	if err := r.begin(ctx, orProducer(consumerDBs, producer)); err != nil {
		return Report{}, err
	}
	err := r.checkPages(ctx)
	if err == nil {
		// Only now, because the log may have been trimmed ahead of the walk.
		r.report.LogCompleteFrom, err = producer.Tables().Sent.CompleteFrom(ctx)
	}
	r.finishReport()
	if err == nil && !r.Unstored {
		r.report.NotStored = r.storeResults(ctx)
	}
	return r.report, err
}

func orProducer(consumerDBs []*engine.Engine, producer *engine.Engine) []*engine.Engine {
	if len(consumerDBs) == 0 {
		return []*engine.Engine{producer}
	}
	return consumerDBs
}

func (r *run) begin(ctx context.Context, consumerDBs []*engine.Engine) (err error) {
	if r.now, err = r.producer.Now(ctx); err != nil {
		return fmt.Errorf("read the producer's database: %w", err)
	}
	if r.To.IsZero() || r.To.After(r.now) {
		r.To = r.now
	}
	if !r.From.After(time.UnixMilli(0)) {
		r.From = time.Time{}
	}
	r.report = Report{Topic: r.Topic, CheckedAt: r.now, From: r.From, To: r.To, Hindered: map[Hindrance]int64{}}
	if r.consumers, r.retired, err = findConsumers(ctx, consumerDBs, r.Topic, r.Consumers); err != nil {
		return err
	}
	for _, c := range r.consumers {
		if err := c.compareClocks(ctx, r.producer); err != nil {
			return err
		}
	}
	return nil
}

// checkPages reads the next page of the log while the consumers are asked about the last.
// The request's callbacks run on the caller's goroutine.
func (r *run) checkPages(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	pages := make(chan page)
	var reading errgroup.Group
	reading.Go(func() error {
		defer close(pages)
		return r.readLog(ctx, pages)
	})
	for p := range pages {
		if err := r.check(ctx, p); err != nil {
			cancel()
			_ = reading.Wait()
			return err
		}
	}
	if err := reading.Wait(); err != nil {
		return fmt.Errorf("read the sent log: %w", err)
	}
	return nil
}

func (r *run) check(ctx context.Context, p page) error {
	if r.firstSentAt.IsZero() && len(p.ops) > 0 {
		r.firstSentAt = time.UnixMilli(p.ops[0].place.SentAt)
	}
	r.report.Sent += int64(len(p.ops))
	r.report.Replays += p.replays
	var checked []*consumer
	for _, c := range r.consumers {
		if c.asked && c.report.Unreconcilable == "" {
			checked = append(checked, c)
		}
	}
	for _, c := range checked {
		verdicts, err := c.judge(ctx, p.ops, r.now, r.Grace)
		if err != nil {
			return err
		}
		for i, v := range verdicts {
			c.count(p.ops[i], v)
			p.ops[i].note(c, v)
		}
	}
	var lost []*operation
	for _, op := range p.ops {
		if len(op.missedBy) > 0 {
			lost = append(lost, op)
		} else if len(checked) > 0 && op.appliedBy == len(checked) {
			r.report.Applied++
		}
	}
	if err := r.handleMissing(ctx, lost); err != nil {
		return err
	}
	if r.Progress != nil {
		r.Progress(p.rows)
	}
	return nil
}
