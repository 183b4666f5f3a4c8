package metrics

import (
	"context"
	"errors"
	"fmt"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/singleflight"

	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/ops/display"
	"github.com/oncemill/oncemill/internal/tables"
	"github.com/oncemill/oncemill/store"
)

var (
	storeUp = prometheus.NewDesc("oncemill_store_up",
		"1 if this scrape could read the outbox and the dead letters, else 0.", nil, nil)
	outboxMessages = prometheus.NewDesc("oncemill_outbox_messages",
		"Rows in the outbox by state: pending, delayed or parked.", []string{"state"}, nil)
	oldestDue = prometheus.NewDesc("oncemill_outbox_oldest_due_age_seconds",
		"How long the oldest pending row has waited, or 0.", nil, nil)
	deadLetters = prometheus.NewDesc("oncemill_dead_letters",
		"Dead letters that are neither applied nor discarded.", []string{"consumer"}, nil)
	newestLetter = prometheus.NewDesc("oncemill_dead_letters_newest_age_seconds",
		"Time since the newest dead letter was first parked.", []string{"consumer"}, nil)
)

// Watch registers the gauges of st: the depth and lag of its outbox, and its
// dead letters. Each scrape reads both tables, so one or two processes per
// database are enough. If the database does not answer in time, the scrape has
// oncemill_store_up 0 in place of the gauges, and all its other metrics.
func (m *Metrics) Watch(st *store.Store) error {
	if st == nil {
		return errors.New("metrics: the store is nil")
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
	for _, d := range []*prometheus.Desc{storeUp, outboxMessages, oldestDue, deadLetters, newestLetter} {
		ch <- d
	}
}

func (g *gauges) Collect(ch chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), g.cfg.QueryTimeout)
	defer cancel()
	var result singleflight.Result
	select {
	case result = <-g.reads.DoChan("", func() (any, error) { return g.read() }):
	case <-ctx.Done(): // a driver may be slow to give up
		result.Err = ctx.Err()
	}
	if result.Err != nil {
		g.engine.Logger().Warn("metrics cannot be read from the database", "error", result.Err)
		ch <- gauge(storeUp, 0)
		return
	}
	list, _ := result.Val.([]prometheus.Metric)
	for _, m := range list {
		ch <- m
	}
}

func (g *gauges) read() ([]prometheus.Metric, error) {
	ctx, cancel := context.WithTimeout(context.Background(), g.cfg.QueryTimeout)
	defer cancel()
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
	for label, b := range byLabel(backlogs, g.cfg.MaxLabelValues) {
		list = append(list, gauge(deadLetters, float64(b.Letters), label), gauge(newestLetter, b.NewestAge.Seconds(), label))
	}
	return list, nil
}

// byLabel merges the backlogs past limit. A label that came twice would fail the scrape.
func byLabel(backlogs []tables.LetterBacklog, limit int) map[string]tables.LetterBacklog {
	merged := map[string]tables.LetterBacklog{}
	for i, b := range backlogs {
		label := otherLabel
		if i < limit {
			label = display.Label(b.Consumer)
		}
		if before, ok := merged[label]; ok {
			b.Letters, b.NewestAge = b.Letters+before.Letters, min(b.NewestAge, before.NewestAge)
		}
		merged[label] = b
	}
	return merged
}

func gauge(d *prometheus.Desc, value float64, labels ...string) prometheus.Metric {
	return prometheus.MustNewConstMetric(d, prometheus.GaugeValue, value, labels...)
}
