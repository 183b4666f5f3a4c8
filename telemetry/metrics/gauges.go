package metrics

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/singleflight"

	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/ops/display"
	"github.com/oncemill/oncemill/internal/ops/inspect"
	"github.com/oncemill/oncemill/internal/tables"
	"github.com/oncemill/oncemill/store"
)

var (
	storeUp = prometheus.NewDesc("oncemill_store_up",
		"1 if this scrape could read the store's tables, else 0.", nil, nil)
	outboxMessages = prometheus.NewDesc("oncemill_outbox_messages",
		"Rows in the outbox by state: pending, delayed or parked.", []string{"state"}, nil)
	oldestDue = prometheus.NewDesc("oncemill_outbox_oldest_due_age_seconds",
		"How long the oldest pending row has waited, or 0.", nil, nil)
	deadLetters = prometheus.NewDesc("oncemill_dead_letters",
		"Dead letters that are neither applied nor discarded.", []string{"consumer"}, nil)
	newestLetter = prometheus.NewDesc("oncemill_dead_letters_newest_age_seconds",
		"Time since the newest dead letter was parked.", []string{"consumer"}, nil)
	waiting = prometheus.NewDesc("oncemill_waiting_messages",
		"Messages that wait in the database for another try, or behind one that does.", []string{"consumer"}, nil)
	waitingBehind = prometheus.NewDesc("oncemill_waiting_behind_messages",
		"Waiting messages that only wait for an earlier message of their ordering key.", []string{"consumer"}, nil)
	oldestWaiting = prometheus.NewDesc("oncemill_waiting_oldest_age_seconds",
		"How long the oldest waiting message has waited.", []string{"consumer"}, nil)
	overdue = prometheus.NewDesc("oncemill_waiting_overdue_seconds",
		"The longest time that a waiting message has been due and not taken.", []string{"consumer"}, nil)
	heldKeys = prometheus.NewDesc("oncemill_held_keys",
		"Ordering keys that a dead letter holds.", []string{"consumer"}, nil)
	leasesHeld = prometheus.NewDesc("oncemill_leases_held",
		"Leases in the database whose handler is running.", []string{"consumer"}, nil)
	paused = prometheus.NewDesc("oncemill_consumer_paused",
		"1 if the consumer is paused, else 0.", []string{"consumer"}, nil)
)

// Watch registers the gauges of st: the depth and lag of its outbox, its waiting
// messages, leases, dead letters, paused consumers and missing messages. Each scrape reads
// those tables, so one or two processes per database are enough. If the database
// does not answer in time, the scrape has oncemill_store_up 0 in place of the
// gauges, and all its other metrics.
func (m *Metrics) Watch(st *store.Store) error {
	if st == nil {
		return errors.New("metrics: the store is nil")
	}
	l := engine.Of(st).Tables().Layout()
	for _, table := range []string{l.Waiting(), l.Leases(), l.Consumers(), l.Reconciliations()} {
		if !l.MayRead(table) {
			engine.Of(st).Logger().Warn("a table has no gauges, because this user may not read it", "table", table)
		}
	}
	return register(m.registerer, &gauges{engine: engine.Of(st), cfg: m.cfg})
}

type gauges struct {
	engine *engine.Engine
	cfg    Config
	// reads lets scrapes that overlap share one connection of the handlers' pool.
	reads singleflight.Group
}

func (*gauges) Describe(ch chan<- *prometheus.Desc) {
	for _, d := range []*prometheus.Desc{
		storeUp, outboxMessages, oldestDue, deadLetters, newestLetter,
		waiting, waitingBehind, oldestWaiting, overdue, heldKeys, leasesHeld, paused,
		missingMessages, reconciledAge, unreconcilable,
	} {
		ch <- d
	}
}

func (g *gauges) Collect(ch chan<- prometheus.Metric) {
	result, err := readWithin(g.cfg.QueryTimeout, &g.reads, func(ctx context.Context) (any, error) { return g.read(ctx) })
	if err != nil {
		g.engine.Logger().Warn("metrics cannot be read from the database", "error", err)
		ch <- gauge(storeUp, 0)
		return
	}
	list, _ := result.([]prometheus.Metric)
	for _, m := range list {
		ch <- m
	}
}

// readWithin waits for read, but no longer than timeout. Scrapes that overlap share one call.
func readWithin(timeout time.Duration, calls *singleflight.Group, read func(context.Context) (any, error)) (any, error) {
	select {
	case result := <-calls.DoChan("", func() (any, error) {
		ctx, cancel := context.WithTimeout(context.Background(), timeout)
		defer cancel()
		return read(ctx)
	}):
		return result.Val, result.Err
	case <-time.After(timeout): // a driver may be slow to give up
		return nil, context.DeadlineExceeded
	}
}

func (g *gauges) read(ctx context.Context) ([]prometheus.Metric, error) {
	stats, err := g.engine.Tables().Outbox.Stats(ctx)
	if err != nil {
		return nil, fmt.Errorf("count the outbox: %w", err)
	}
	backlogs, err := g.engine.Tables().DeadLetters.Backlogs(ctx)
	if err != nil {
		return nil, fmt.Errorf("count the dead letters: %w", err)
	}
	list := []prometheus.Metric{
		gauge(storeUp, 1),
		gauge(outboxMessages, float64(stats.Pending), "pending"),
		gauge(outboxMessages, float64(stats.Delayed), "delayed"),
		gauge(outboxMessages, float64(stats.Parked), "parked"),
		gauge(oldestDue, stats.OldestDue.Seconds()),
	}
	for label, b := range byLabel(backlogs, g.cfg.MaxLabelValues, func(b tables.LetterBacklog) string { return b.Consumer }, addLetters) {
		list = append(list, gauge(deadLetters, float64(b.Letters), label), gauge(newestLetter, b.NewestAge.Seconds(), label))
	}
	waits, err := inspect.Of(g.engine).Waits(ctx)
	if err != nil {
		return nil, fmt.Errorf("count the waiting messages and leases: %w", err)
	}
	for label, w := range byLabel(waits.Consumers, g.cfg.MaxLabelValues, func(w inspect.ConsumerWaits) string { return string(w.Name) }, addWaits) {
		list = append(list,
			gauge(waiting, float64(w.Messages), label), gauge(waitingBehind, float64(w.Behind), label),
			gauge(oldestWaiting, w.OldestSeconds, label), gauge(overdue, w.OverdueSeconds, label),
			gauge(heldKeys, float64(w.HeldKeys), label))
		if w.LeasesHeld > 0 { // a count that was not read must not show as 0
			list = append(list, gauge(leasesHeld, float64(w.LeasesHeld), label))
		}
	}
	pauses, err := g.readPauses(ctx)
	if err != nil {
		return nil, fmt.Errorf("read the consumers: %w", err)
	}
	reconciled, err := g.readReconciliations(ctx)
	if err != nil {
		return nil, fmt.Errorf("read the results of reconciling: %w", err)
	}
	return slices.Concat(list, pauses, reconciled), nil
}

func (g *gauges) readPauses(ctx context.Context) (list []prometheus.Metric, _ error) {
	if l := g.engine.Tables().Layout(); !l.MayRead(l.Consumers()) {
		return nil, nil
	}
	consumers, err := g.engine.Tables().Consumers.All(ctx, nil)
	for label, c := range byLabel(consumers, g.cfg.MaxLabelValues, func(c tables.Consumer) string { return c.Name }, eitherPaused) {
		value := 0.0
		if c.State == tables.ConsumerPaused {
			value = 1
		}
		list = append(list, gauge(paused, value, label))
	}
	return list, err
}

func eitherPaused(a, b tables.Consumer) tables.Consumer {
	if a.State == tables.ConsumerPaused {
		return a
	}
	return b
}

func addLetters(a, b tables.LetterBacklog) tables.LetterBacklog {
	return tables.LetterBacklog{Letters: a.Letters + b.Letters, NewestAge: min(a.NewestAge, b.NewestAge)}
}

func addWaits(a, b inspect.ConsumerWaits) inspect.ConsumerWaits {
	return inspect.ConsumerWaits{WaitCounts: a.Plus(b.WaitCounts)}
}

// byLabel adds up the rows past limit. A label that came twice would fail the scrape.
func byLabel[T any](rows []T, limit int, name func(T) string, add func(a, b T) T) map[string]T {
	merged := map[string]T{}
	for i, row := range rows {
		label := otherLabel
		if i < limit {
			label = display.Label(name(row))
		}
		if before, ok := merged[label]; ok {
			row = add(before, row)
		}
		merged[label] = row
	}
	return merged
}

func gauge(d *prometheus.Desc, value float64, labels ...string) prometheus.Metric {
	return prometheus.MustNewConstMetric(d, prometheus.GaugeValue, value, labels...)
}
