package doctor

import (
	"context"
	"fmt"
	"time"

	"github.com/oncemill/oncemill/internal/database/dialect"
	"github.com/oncemill/oncemill/internal/database/schema"
	"github.com/oncemill/oncemill/internal/ops/display"
	"github.com/oncemill/oncemill/internal/tables"
)

const (
	// longWait is also the threshold of the alert OncemillMessagesWaitingLong.
	longWait = time.Hour
	// crashLoop is how many early deaths make a process run its messages one at a time.
	crashLoop = 3
	// deadRun is a silence far longer than the gap between a live process's signs of life.
	deadRun = 15 * time.Second
	// abandonedLease leaves the broker time to deliver the message again.
	abandonedLease = 10 * time.Minute
	// forgottenLease ends the warning, since nothing else would for a message that a person has discarded.
	forgottenLease = 7 * 24 * time.Hour
	maxAbandoned   = 1000
)

// consumerChecks looks at what keeps consumers from applying their messages.
type consumerChecks struct {
	*Report
	tables *tables.Set
	maxLag time.Duration
	// known is the consumers by name, or nil if they could not be read.
	known map[string]tables.Consumer
}

// consumerSide takes a surveyed layout, which knows this user's rights.
func (r *Report) consumerSide(ctx context.Context, db Database, l schema.Layout) {
	c := &consumerChecks{Report: r, tables: tables.New(db.ForReading(l)), maxLag: db.MaxLag}
	c.run(ctx, l, "consumers", c.registry, l.Consumers())
	c.run(ctx, l, "waiting", c.waiting, l.Waiting(), l.DeadLetters())
	c.run(ctx, l, "crashes", c.crashes, l.Runs())
	c.run(ctx, l, "leases", c.leases, l.Leases(), l.Waiting(), l.DeadLetters())
}

// finder adds its findings under check, or returns what to say of having found none.
type finder func(ctx context.Context, check string) (sound string, err error)

func (c *consumerChecks) run(ctx context.Context, l schema.Layout, check string, find finder, reads ...string) {
	for _, table := range reads {
		if !l.MayRead(table) {
			c.Add(Warn, check, "not checked, because this user may not read "+dialect.Unqualified(table), "run GRANT SELECT ON "+table+" TO the user")
			return
		}
	}
	before := len(c.Findings)
	if sound, err := find(ctx, check); err != nil {
		c.unfinished(check, err)
	} else if len(c.Findings) == before {
		c.Add(OK, check, sound, "")
	}
}

func (c *consumerChecks) registry(ctx context.Context, check string) (string, error) {
	consumers, err := c.tables.Consumers.All(ctx, nil)
	if err != nil {
		return "", err
	}
	c.known = map[string]tables.Consumer{}
	for _, consumer := range consumers {
		c.known[consumer.Name] = consumer
		name := display.Text(consumer.Name)
		switch {
		case consumer.State == tables.ConsumerPaused:
			c.Add(Warn, check, fmt.Sprintf("%s is paused, so its backlog grows at the broker, which may expire it", name),
				fmt.Sprintf("run oncemill consumers resume %s", name))
		case consumer.InMerge():
			into := display.Text(consumer.MergedInto)
			c.Add(Fail, check, fmt.Sprintf("the merge of %s into %s is unfinished, so only some of its records and messages have moved", name, into),
				fmt.Sprintf("wait for the merge, or if it was interrupted, run oncemill consumers merge %s %s again", name, into))
		case consumer.Slowed:
			c.Add(Fail, check, fmt.Sprintf("%s fails on every message, and has slowed to probes", name),
				"its log and oncemill waiting list name the cause: mend what it depends on, or if it has met a run of bad messages, "+
					"let it work through them; it resumes by itself")
		}
	}
	return "none is paused, slowed or half merged", nil
}

func (c *consumerChecks) waiting(ctx context.Context, check string) (string, error) {
	backlogs, err := c.tables.WaitingReport.Backlogs(ctx)
	var total int64
	for _, b := range backlogs {
		total += b.Messages
		name, count := display.Text(b.Consumer), display.Count(b.Messages, "waiting message")
		if consumer := c.known[b.Consumer]; b.Overdue > c.maxLag && consumer.State != tables.ConsumerPaused && !consumer.Slowed {
			cause, fix := c.whyOverdue(b.Consumer)
			c.Add(Fail, check, fmt.Sprintf("%s has %s, and one has been due for %s%s", name, count, b.Overdue.Round(time.Second), cause), fix)
		} else if b.OldestAge > longWait {
			c.Add(Warn, check, fmt.Sprintf("%s has %s, the oldest for %s", name, count, b.OldestAge.Round(time.Second)),
				fmt.Sprintf("run oncemill waiting list --consumer %s, then mend the cause, or park the message so that its key moves on", name))
		}
		if b.HeldKeys > 0 {
			c.Add(Warn, check, fmt.Sprintf("%s has %s held behind dead letters, the first behind %s", name, display.Count(b.HeldKeys, "key"), b.FirstHolder),
				fmt.Sprintf("run oncemill dead show %s, then replay or discard each such letter", b.FirstHolder))
		}
	}
	return display.Count(total, "waiting message"), err
}

func (c *consumerChecks) whyOverdue(name string) (cause, fix string) {
	switch consumer, registered := c.known[name]; {
	case c.known == nil:
		return "", "see that the consumer is running, and read its log"
	case registered && !consumer.TakesWaiting():
		return ", because its handler has no way to take them", "add the guard with guard.Install(router)"
	case consumer.Alive():
		return ", although it is running", "if the count is falling, let it catch up; otherwise look in its log for a handler that hangs"
	default:
		return ", because no process is taking them",
			"start the consumer, with guard.Install(router) if its topic is quiet; if it was renamed, run oncemill consumers merge"
	}
}

func (c *consumerChecks) crashes(ctx context.Context, check string) (string, error) {
	services, err := c.tables.Runs.Deaths(ctx, deadRun)
	for _, d := range services {
		if d.Runs < crashLoop {
			continue
		}
		fix := "read the end of those processes' logs; if a message is the cause, keep restarting the service, and it parks that message by itself"
		if d.Noted > 0 {
			fix = "keep restarting the service: it now runs messages one at a time, and parks the one that ends it with the reason crashed"
		}
		c.Add(Warn, check, fmt.Sprintf("%s ended uncleanly soon after its start %s in the last hour", display.Text(d.Service), display.Count(d.Runs, "time")), fix)
	}
	return "no service keeps ending soon after its start", err
}

func (c *consumerChecks) leases(ctx context.Context, check string) (string, error) {
	keys, err := c.tables.LeaseReport.Abandoned(ctx, abandonedLease, forgottenLease, maxAbandoned)
	if err == nil && len(keys) > 0 {
		count := display.Count(int64(len(keys)), "lease")
		if len(keys) == maxAbandoned {
			count = "at least " + count
		}
		c.Add(Warn, check, fmt.Sprintf("%s taken and never finished, with no waiting message or dead letter left; the latest is that of %s for %s",
			count, display.Text(keys[0].Consumer), display.Text(keys[0].BizID)),
			"ask the outside system whether the effect happened; if it did not, see that the consumer runs, or publish the message again under its bizId")
	}
	return "none was left unfinished", err
}
