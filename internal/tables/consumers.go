package tables

import (
	"context"
	"strings"
	"time"

	"github.com/oncemill/oncemill/internal/database"
	"github.com/oncemill/oncemill/internal/database/dbconn"
)

// Consumers is the consumer table, which has a row for each name that a guard has run under.
type Consumers struct {
	db  *database.DB
	sql struct {
		read, add, describe, assign, drop   string
		markAlive, markApplied, slow, limit string
		setState, lock, setKeying           string
	}
}

// ConsumerState says whether a consumer may handle messages.
type ConsumerState string

// The states. A person pauses and resumes a consumer. One that is merged into another
// goes through the last three, which package consumers explains.
const (
	ConsumerActive  ConsumerState = "active"
	ConsumerPaused  ConsumerState = "paused"
	ConsumerMerging ConsumerState = "merging"
	ConsumerMoving  ConsumerState = "moving"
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

// Keying says whether a consumer's keys can be looked up from the sent log.
type Keying int64

// The values are stored.
const (
	// KeyedAsSent is for the keys that the producer gave.
	KeyedAsSent Keying = iota
	// KeyedByExtractor is for a guard with an ID extractor other than the default.
	KeyedByExtractor
	// KeyedByMiddleware is for a guard whose middleware has been seen to change a key.
	KeyedByMiddleware
	// KeyedInRedis is for a lease guard whose done marks are not in the database.
	KeyedInRedis
)

// Obstacle says why a consumer cannot be reconciled, and is empty if it can.
func (k Keying) Obstacle() string {
	switch k {
	case KeyedAsSent:
		return ""
	case KeyedByExtractor:
		return "its guard has an ID extractor of its own, such as the offset or the UUID, so its keys need not be the producer's"
	case KeyedByMiddleware:
		return "middleware before its guard changes the bizId, bizType or executeTime, so its keys are not the producer's"
	case KeyedInRedis:
		return "its leases are in Redis, so the database does not show what it has done"
	}
	return "it keys messages in a way that this build does not know"
}

// Consumer is one row. Its times are by the database's clock, and zero for "never".
type Consumer struct {
	Name string
	// Handler, Topic, Group, Service and Intake describe the handler that last started
	// under the name. Group is empty where the subscriber does not tell.
	Handler, Topic, Group, Service string
	Intake                         Intake
	// Build is a checksum of that handler's executable, or 0 if it is unknown.
	Build int64
	// DroppedIn is not 0 if a build has shown that it does without this consumer on
	// purpose. It is that build, until the consumer starts again.
	DroppedIn int64

	// Keying and MarksLast describe that handler's guard. MarksLast is how long a lease's
	// done mark lasts, and 0 for a guard that keeps records.
	Keying    Keying
	MarksLast time.Duration
	// BeganAt is zero for a consumer that takes every message. Otherwise the lack of a record
	// says nothing of a message from before that time.
	BeganAt time.Time

	State ConsumerState
	// MergedInto names the other consumer from the start of a merge on.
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

// InMerge reports whether the consumer is being merged into another.
func (c Consumer) InMerge() bool { return c.State == ConsumerMerging || c.State == ConsumerMoving }

func newConsumers(db *database.DB) *Consumers {
	t, render := &Consumers{db: db}, renderer(db, db.Layout().Consumers())
	t.sql.read = render(`
		SELECT name, handler, topic, group_name, service, intake, build, dropped_in, state, merged_into,
			slowed_until > {{millis now}}, created_at, alive_at, applied_at, alive_until - {{millis now}},
			keying, marks_last, began_at
		FROM {{table}} WHERE ... ORDER BY name`)
	// The assignment changes nothing: a row that is there stays as it is.
	t.sql.add = render(`
		INSERT INTO {{table}} (name, state, merged_into, handler, topic, group_name, service, intake, build, keying, marks_last, began_at,
			dropped_in, slowed_until, created_at, alive_at, applied_at, alive_until)
		VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 0, 0, {{millis now}}, 0, 0, 0)
		{{onConflict "name"}} intake = {{table}}.intake`)
	t.sql.describe = render(`
		UPDATE {{table}} SET handler = ?, topic = ?, group_name = ?, service = ?, intake = ?, build = ?, dropped_in = 0,
			keying = ?, marks_last = ?, began_at = {{if eq dialect "sqlite"}}max{{else}}GREATEST{{end}}(began_at, ?),
			alive_at = {{millis now}}, alive_until = {{millis now}} + ?
		WHERE name = ? AND service = ?`)
	t.sql.assign = render(`UPDATE {{table}} SET service = ? WHERE name = ?`)
	t.sql.drop = render(`UPDATE {{table}} SET dropped_in = ? WHERE name IN (...)`)

	t.sql.markAlive = render(`UPDATE {{table}} SET alive_at = {{millis now}}, alive_until = {{millis now}} + ? WHERE name IN (...)`)
	t.sql.markApplied = render(`UPDATE {{table}} SET applied_at = {{millis now}} WHERE name IN (...)`)
	t.sql.slow = render(`UPDATE {{table}} SET slowed_until = {{millis now}} + ? WHERE name IN (...)`)
	t.sql.limit = render(`UPDATE {{table}} SET alive_until = {{millis now}} + ? WHERE name = ? AND alive_until > {{millis now}} + ?`)

	t.sql.setState = render(`UPDATE {{table}} SET state = ?, merged_into = ? WHERE name = ?`)
	t.sql.setKeying = render(`UPDATE {{table}} SET keying = ? WHERE name = ?`)
	t.sql.lock = render(`UPDATE {{table}} SET intake = intake WHERE name = ?`)
	return t
}

// Find returns the row of a name, if it has one. A nil q reads through the pool.
func (t *Consumers) Find(ctx context.Context, q dbconn.Querier, name string) (c Consumer, ok bool, err error) {
	rows, err := t.read(ctx, q, "name = ?", []byte(name))
	if err != nil || len(rows) == 0 {
		return Consumer{}, false, err
	}
	return rows[0], true, nil
}

// All returns every row, by name. A nil q reads through the pool.
func (t *Consumers) All(ctx context.Context, q dbconn.Querier) ([]Consumer, error) {
	return t.read(ctx, q, "1 = 1")
}

// NamedOrInTopic returns the row of a name, and those of a topic.
func (t *Consumers) NamedOrInTopic(ctx context.Context, name, topic string) ([]Consumer, error) {
	return t.read(ctx, nil, "name = ? OR topic = ?", []byte(name), []byte(topic))
}

// NamedOrInMerge returns the rows of at least one name, and those of all unfinished
// merges. A nil q reads through the pool.
func (t *Consumers) NamedOrInMerge(ctx context.Context, q dbconn.Querier, names ...string) ([]Consumer, error) {
	args := appendAsBytes([]any{[]byte(ConsumerMerging), []byte(ConsumerMoving)}, names)
	return t.read(ctx, q, withList("state IN (?, ?) OR name IN (...)", "?", len(names)), args...)
}

func (t *Consumers) read(ctx context.Context, q dbconn.Querier, where string, args ...any) (rows []Consumer, err error) {
	if q == nil {
		q = t.db.Pool()
	}
	err = t.db.Query(ctx, q, func(scan dbconn.Scan) error {
		rows = append(rows, Consumer{})
		return scanConsumer(scan, &rows[len(rows)-1])
	}, strings.Replace(t.sql.read, "...", where, 1), args...)
	return rows, err
}

func scanConsumer(scan dbconn.Scan, c *Consumer) error {
	var intake, createdAt, aliveAt, appliedAt, aliveFor, marksLast, beganAt int64
	err := scan(dbconn.Text(&c.Name), dbconn.Text(&c.Handler), dbconn.Text(&c.Topic), dbconn.Text(&c.Group), dbconn.Text(&c.Service),
		&intake, &c.Build, &c.DroppedIn, dbconn.Text((*string)(&c.State)), dbconn.Text(&c.MergedInto),
		&c.Slowed, &createdAt, &aliveAt, &appliedAt, &aliveFor, (*int64)(&c.Keying), &marksLast, &beganAt)
	c.MarksLast, c.BeganAt = time.Duration(marksLast)*time.Millisecond, timeOrNever(beganAt)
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

func millisOrNever(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixMilli()
}

func (c Consumer) description() []any {
	return []any{
		[]byte(c.Handler), []byte(c.Topic), []byte(c.Group), []byte(c.Service), int64(c.Intake), c.Build,
		int64(c.Keying), c.MarksLast.Milliseconds(), millisOrNever(c.BeganAt),
	}
}

// Add gives c's name an active row that has never been alive, unless it has a row.
func (t *Consumers) Add(ctx context.Context, c Consumer) error {
	_, err := t.db.Write(ctx, t.sql.add, append([]any{[]byte(c.Name), []byte(ConsumerActive), []byte{}}, c.description()...)...)
	return err
}

// Start describes the handler that now runs under c's name, and marks it alive. It
// changes nothing unless the row still names owner as its service. BeganAt only moves forward.
func (t *Consumers) Start(ctx context.Context, c Consumer, owner string, aliveFor time.Duration) error {
	_, err := t.db.Write(ctx, t.sql.describe, append(c.description(), aliveFor.Milliseconds(), []byte(c.Name), []byte(owner))...)
	return err
}

// SetKeying sets [Consumer.Keying].
func (t *Consumers) SetKeying(ctx context.Context, name string, k Keying) error {
	_, err := t.db.Write(ctx, t.sql.setKeying, int64(k), []byte(name))
	return err
}

// Assign gives a name to a service.
func (t *Consumers) Assign(ctx context.Context, tx dbconn.Execer, name, service string) error {
	_, err := t.db.Exec(ctx, tx, t.sql.assign, []byte(service), []byte(name))
	return err
}

// MarkDropped sets [Consumer.DroppedIn].
func (t *Consumers) MarkDropped(ctx context.Context, names []string, build int64) error {
	return t.updateNamed(ctx, t.sql.drop, names, build)
}

// MarkAlive says that the consumers are running now, and count as alive for d.
func (t *Consumers) MarkAlive(ctx context.Context, names []string, d time.Duration) error {
	return t.updateNamed(ctx, t.sql.markAlive, names, d.Milliseconds())
}

// MarkApplied says that the consumers have just applied a message.
func (t *Consumers) MarkApplied(ctx context.Context, names []string) error {
	return t.updateNamed(ctx, t.sql.markApplied, names)
}

// MarkSlowed makes the consumers count as slowed for d, which may be 0.
func (t *Consumers) MarkSlowed(ctx context.Context, names []string, d time.Duration) error {
	return t.updateNamed(ctx, t.sql.slow, names, d.Milliseconds())
}

func (t *Consumers) updateNamed(ctx context.Context, statement string, names []string, args ...any) error {
	if len(names) == 0 {
		return nil
	}
	_, err := t.db.Write(ctx, withList(statement, "?", len(names)), appendAsBytes(args, names)...)
	return err
}

// LimitAlive makes a consumer count as alive for at most d.
func (t *Consumers) LimitAlive(ctx context.Context, name string, d time.Duration) error {
	_, err := t.db.Write(ctx, t.sql.limit, d.Milliseconds(), []byte(name), d.Milliseconds())
	return err
}

// Lock locks a name's row until tx ends, and returns the row if there is one.
func (t *Consumers) Lock(ctx context.Context, tx dbconn.Querier, name string) (c Consumer, ok bool, err error) {
	if _, err := t.db.Exec(ctx, tx, t.sql.lock, []byte(name)); err != nil {
		return Consumer{}, false, err
	}
	return t.Find(ctx, tx, name)
}

// SetState changes a row that tx has locked. mergedInto is empty outside a merge.
func (t *Consumers) SetState(ctx context.Context, tx dbconn.Execer, name string, state ConsumerState, mergedInto string) error {
	_, err := t.db.Exec(ctx, tx, t.sql.setState, []byte(state), []byte(mergedInto), []byte(name))
	return err
}
