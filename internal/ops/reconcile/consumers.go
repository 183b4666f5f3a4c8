package reconcile

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/ops/display"
	"github.com/oncemill/oncemill/internal/tables"
)

// consumer is one of the topic's consumers, in one database.
type consumer struct {
	db  *engine.Engine
	row tables.Consumer
	// names is what [lineage] last returned.
	names []string
	// asked is false for one that the request leaves out.
	asked bool
	// lead is how far its database's clock is ahead of the producer's, give or take doubt.
	lead, doubt time.Duration

	report Consumer
	// revived counts the operations that can be sent again, and have it in their unwantedBy.
	revived int64
	// These are the times in the span of its first and last missing message, and of its first too recent one.
	missingSince, missingUntil, undecidedFrom time.Time
}

// findConsumers returns all the topic's consumers, and the names that no longer are any.
func findConsumers(ctx context.Context, dbs []*engine.Engine, topic string, asked []string) (found []*consumer, retired []owner, _ error) {
	for i, db := range dbs {
		if slices.Contains(dbs[:i], db) {
			continue
		}
		rows, err := db.Tables().Consumers.All(ctx, nil)
		if err != nil {
			return nil, nil, fmt.Errorf("read the consumers: %w", err)
		}
		for _, row := range rows {
			names := lineage(row.Name, rows)
			row = describe(row, names, rows)
			named := slices.ContainsFunc(asked, func(name string) bool { return slices.Contains(names, name) })
			switch {
			case row.Topic != topic:
			case row.MergedInto != "" || (row.DroppedIn != 0 && !named):
				retired = append(retired, owner{row.Name, row.Service})
			default:
				found = append(found, &consumer{db: db, row: row, names: names, asked: named || len(asked) == 0, report: Consumer{
					Name: row.Name, Group: row.Group, Database: i, Unreconcilable: row.Keying.Obstacle(),
					// One that takes no waiting rows has no poller, and shows that it is alive only when it gets a message.
					Stopped: row.State == tables.ConsumerPaused || (row.TakesWaiting() && !row.Alive()),
				}})
			}
		}
	}
	for _, c := range found {
		if slices.ContainsFunc(found, func(other *consumer) bool { return other.row.Name == c.row.Name && other.row.Service != c.row.Service }) {
			c.report.Name = fmt.Sprintf("%s (%s)", c.row.Name, c.row.Service)
		}
	}
	return found, retired, checkAsked(found, topic, asked)
}

func checkAsked(found []*consumer, topic string, asked []string) error {
	if len(found) == 0 {
		return fmt.Errorf("%w: none is registered for the topic %s. Check the topic, and give the database of each consumer",
			ErrNoConsumer, display.Text(topic))
	}
	var names []string
	for _, c := range found {
		names = append(names, display.Text(c.row.Name).String())
	}
	for _, name := range asked {
		if !slices.ContainsFunc(found, func(c *consumer) bool { return slices.Contains(c.names, name) }) {
			return fmt.Errorf("%w: %.255q is not registered for the topic %s, which has %s", ErrNoConsumer, name, display.Text(topic), strings.Join(names, ", "))
		}
	}
	return nil
}

// lineage returns all the names that merges have joined with name. Each comes before the
// one that it was merged into, which is the way that rows move.
func lineage(name string, rows []tables.Consumer) []string {
	for range rows { // which also bounds a circle that was made by hand
		name = cmp.Or(rowOf(name, rows).MergedInto, name)
	}
	names := []string{name}
	for i := 0; i < len(names); i++ {
		for _, row := range rows {
			if row.MergedInto == names[i] && !slices.Contains(names, row.Name) {
				names = append(names, row.Name)
			}
		}
	}
	slices.Reverse(names)
	return names
}

func rowOf(name string, rows []tables.Consumer) tables.Consumer {
	if i := slices.IndexFunc(rows, func(c tables.Consumer) bool { return c.Name == name }); i >= 0 {
		return rows[i]
	}
	return tables.Consumer{}
}

// describe completes a row from those of the consumers that were merged into it.
func describe(row tables.Consumer, names []string, rows []tables.Consumer) tables.Consumer {
	if row.MergedInto != "" {
		return row
	}
	for _, name := range slices.Backward(names[:len(names)-1]) {
		earlier := rowOf(name, rows)
		if row.Topic == "" { // nothing has run under the new name yet
			row.Topic, row.Group, row.Keying, row.MarksLast = earlier.Topic, earlier.Group, earlier.Keying, earlier.MarksLast
		}
		began := earlier.BeganAt
		if earlier.Keying != tables.KeyedAsSent { // until it stopped, it applied messages under other keys
			began = earlier.AliveAt.Add(time.Minute)
		}
		if began.After(row.BeganAt) {
			row.BeganAt = began
		}
	}
	return row
}

func (c *consumer) compareClocks(ctx context.Context, producer *engine.Engine) error {
	if c.db == producer {
		return nil
	}
	var times [3]time.Time
	for i, db := range [...]*engine.Engine{producer, c.db, producer} {
		var err error
		if times[i], err = db.Now(ctx); err != nil {
			return fmt.Errorf("read a database's clock: %w", err)
		}
	}
	c.lead, c.doubt = times[1].Sub(times[0]), times[2].Sub(times[0])
	return nil
}

// local turns Unix milliseconds by the producer's clock into the earliest time that they can be by the consumer's.
func (c *consumer) local(millis int64) time.Time { return time.UnixMilli(millis).Add(c.lead - c.doubt) }
