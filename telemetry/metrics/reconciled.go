package metrics

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/oncemill/oncemill/internal/ops/display"
	"github.com/oncemill/oncemill/internal/tables"
)

var (
	missingMessages = prometheus.NewDesc("oncemill_reconcile_missing_messages",
		"Messages that were sent, and of which reconciling found no trace at the consumer.", []string{"topic", "consumer"}, nil)
	reconciledAge = prometheus.NewDesc("oncemill_reconcile_age_seconds",
		"Time since the consumer was last reconciled.", []string{"topic", "consumer"}, nil)
	unreconcilable = prometheus.NewDesc("oncemill_reconcile_impossible",
		"1 if the consumer's keys cannot be looked up from the sent log, else 0.", []string{"topic", "consumer"}, nil)
)

// readReconciliations reports the stored results, so it does not matter which process has done the work.
func (g *gauges) readReconciliations(ctx context.Context) (list []prometheus.Metric, _ error) {
	t := g.engine.Tables()
	if l := t.Layout(); !l.MayRead(l.Reconciliations()) {
		return nil, nil
	}
	results, err := t.Reconciliations.All(ctx)
	if err != nil || len(results) == 0 {
		return nil, err
	}
	now, err := t.Now(ctx)
	series := map[[2]string]tables.Reconciliation{}
	for i, r := range results {
		labels := [2]string{otherLabel, otherLabel}
		if i < g.cfg.MaxLabelValues {
			labels = [2]string{display.Label(r.Topic), display.Label(r.Consumer)}
		}
		if before, shared := series[labels]; shared {
			r = worseOf(before, r)
		}
		series[labels] = r
	}
	for labels, r := range series {
		impossible := min(float64(r.Keying), 1)
		list = append(list, gauge(reconciledAge, max(now.Sub(r.CheckedAt), 0).Seconds(), labels[:]...), gauge(unreconcilable, impossible, labels[:]...))
		if impossible == 0 || r.Missing > 0 { // a count that could not be made must not show as 0
			list = append(list, gauge(missingMessages, float64(r.Missing), labels[:]...))
		}
	}
	return list, err
}

func worseOf(a, b tables.Reconciliation) tables.Reconciliation {
	if b.CheckedAt.Before(a.CheckedAt) {
		a.CheckedAt = b.CheckedAt
	}
	a.Missing, a.Keying = a.Missing+b.Missing, max(a.Keying, b.Keying)
	return a
}
