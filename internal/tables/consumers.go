package tables

import (
	"context"
	"time"

	"github.com/oncemill/oncemill/internal/database"
	"github.com/oncemill/oncemill/internal/database/dbconn"
)

// Consumers is the consumer table, which has a row for each name that a guard has run under.
type Consumers struct {
	db  *database.DB
	sql struct{ read string }
}

// ConsumerState says whether a consumer may handle messages.
type ConsumerState string

// The states. A person pauses and resumes a consumer, and a merge goes through the last two.
const (
	ConsumerActive  ConsumerState = "active"
	ConsumerPaused  ConsumerState = "paused"
	ConsumerMerging ConsumerState = "merging"
	ConsumerMerged  ConsumerState = "merged"
)

// Intake says when a consumer takes its rows from the waiting table.
type Intake int64

// The values are stored.
const (
	// IntakeNone is for a handler that has no way back into its subscription.
	IntakeNone Intake = iota
	// IntakeFromFirstMessage is for one that finds that way in a message's context.
	IntakeFromFirstMessage
	// IntakeFromStart is for one that has it as soon as it subscribes.
	IntakeFromStart
)

// Consumer is one row. Its times are by the database's clock, and zero for "never".
type Consumer struct {
	Name string
	// Handler, Topic, Group, Service and Intake describe the handler that last started
	// under the name. Group is empty where the subscriber does not tell.
	Handler, Topic, Group, Service string
	Intake                         Intake

	State ConsumerState
	// MergedInto names the other consumer while State is merging or merged.
	MergedInto string
	// Slowed is set while the breaker of a live process is open.
	Slowed bool

	CreatedAt, AliveAt, AppliedAt time.Time
	// AliveFor is how much longer the consumer counts as alive unless a process says so again.
	AliveFor time.Duration
}

// Alive reports whether some process was running the consumer when the row was read.
func (c Consumer) Alive() bool { return c.AliveFor > 0 }

// TakesWaiting reports whether the consumer takes rows from the waiting table at all.
func (c Consumer) TakesWaiting() bool { return c.Intake != IntakeNone }

// HasWayBackNow reports whether a waiting row will reach the consumer with no help from
// the broker: it takes rows from its start, or it takes them and is alive now.
func (c Consumer) HasWayBackNow() bool {
	return c.Intake == IntakeFromStart || (c.TakesWaiting() && c.Alive())
}

func newConsumers(db *database.DB) *Consumers {
	t, render := &Consumers{db: db}, renderer(db, db.Layout().Consumers())
	t.sql.read = render(`
		SELECT name, handler, topic, group_name, service, intake, state, merged_into, slowed = 1,
			created_at, alive_at, applied_at, alive_until - {{millis now}}
		FROM {{table}} WHERE name = ?`)
	return t
}

// Find returns the row of a name, if it has one.
func (t *Consumers) Find(ctx context.Context, q dbconn.Querier, name string) (c Consumer, ok bool, err error) {
	err = t.db.Query(ctx, q, func(scan dbconn.Scan) error {
		ok = true
		return scanConsumer(scan, &c)
	}, t.sql.read, []byte(name))
	return c, ok && err == nil, err
}

func scanConsumer(scan dbconn.Scan, c *Consumer) error {
	var intake, createdAt, aliveAt, appliedAt, aliveFor int64
	err := scan(dbconn.Text(&c.Name), dbconn.Text(&c.Handler), dbconn.Text(&c.Topic), dbconn.Text(&c.Group), dbconn.Text(&c.Service),
		&intake, dbconn.Text((*string)(&c.State)), dbconn.Text(&c.MergedInto), &c.Slowed, &createdAt, &aliveAt, &appliedAt, &aliveFor)
	c.Intake, c.AliveFor = Intake(intake), time.Duration(max(aliveFor, 0))*time.Millisecond
	c.CreatedAt, c.AliveAt, c.AppliedAt = timeOrNever(createdAt), timeOrNever(aliveAt), timeOrNever(appliedAt)
	c.Slowed = c.Slowed && c.Alive()
	return err
}

func timeOrNever(millis int64) time.Time {
	if millis == 0 {
		return time.Time{}
	}
	return time.UnixMilli(millis).UTC()
}
