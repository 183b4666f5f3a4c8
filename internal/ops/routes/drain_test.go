package routes

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/internal/ops/reconcile"
)

func TestAGroupIsDrainedOnlyOnEvidence(t *testing.T) {
	taken := reconcile.Consumer{Name: "deduct", Group: "stock"}
	behind, byOffset, stranger := taken, taken, taken
	behind.Missing, byOffset.Unreconcilable, stranger.Group = 1, "it is keyed by offset", "mail"
	const long, short, off = 24 * time.Hour, time.Minute, -time.Minute
	for name, c := range map[string]struct {
		backlog  int64
		exact    bool
		consumer reconcile.Consumer
		logAge   time.Duration
		want     State
	}{
		"an exact count needs no records":      {0, true, stranger, off, Drained},
		"a backlog of another program":         {1, true, stranger, long, NotDrained},
		"an inexact count with records":        {0, false, taken, short, Drained},
		"a message that the consumer holds":    {0, false, behind, long, NotDrained},
		"records with the log off":             {0, false, taken, off, Empty},
		"records under other keys":             {0, false, byOffset, long, Empty},
		"another group's records":              {0, false, stranger, long, Empty},
		"a backlog from another producer":      {5, true, taken, long, Drained},
		"a backlog that may be before the log": {5, true, taken, short, NotDrained},
	} {
		now := time.Now()
		report := reconcile.Report{CheckedAt: now, LogCompleteFrom: now.Add(-c.logAge), Consumers: []reconcile.Consumer{c.consumer}}
		assert.Equal(t, c.want, judge(adapters.Backlog{Group: "stock", Messages: c.backlog, Exact: c.exact}, report).State, name)
	}
}
