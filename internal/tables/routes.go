package tables

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/database"
	"github.com/oncemill/oncemill/internal/database/dbconn"
)

// Routes is the outbox_route table. A topic gets its row before its first message is
// sent, and from then on the row overrules every relay's configuration.
type Routes struct {
	db  *database.DB
	sql struct{ read, add, pause, renew, resume, flip, leased string }
}

// Route is one row.
type Route struct {
	Topic, Broker string
	// Previous and SwitchedAt are zero until the first switch.
	Previous   string
	SwitchedAt time.Time
	// MovingTo names the next broker while a switch has paused the topic, and is else empty.
	MovingTo string
}

func newRoutes(db *database.DB) *Routes {
	t, render := &Routes{db: db}, renderer(db, db.Layout().Routes())
	t.sql.read = render(`
		SELECT topic, broker, previous, switched_at, moving_to, paused_until > {{millis now}} FROM {{table}} WHERE ... ORDER BY topic`)
	t.sql.add = render(`
		INSERT {{if eq dialect "mysql"}} IGNORE {{end}} INTO {{table}} (topic, broker, previous, switched_at, moving_to, pause_token, paused_until)
		VALUES ... {{if ne dialect "mysql"}} ON CONFLICT DO NOTHING {{end}}`)
	t.sql.pause = render(`
		UPDATE {{table}} SET moving_to = ?, pause_token = ?, paused_until = {{millis now}} + ?
		WHERE topic = ? AND broker = ? AND paused_until <= {{millis now}}`)
	// The 1 makes sure that the row changes, because MySQL counts only those that do.
	t.sql.renew = render(`
		UPDATE {{table}} SET paused_until = CASE WHEN paused_until = {{millis now}} + ? THEN paused_until + 1 ELSE {{millis now}} + ? END
		WHERE topic = ? AND pause_token = ? AND paused_until > {{millis now}}`)
	t.sql.resume = render(`UPDATE {{table}} SET paused_until = 0 WHERE topic = ? AND pause_token = ?`)
	t.sql.flip = render(`
		UPDATE {{table}} SET previous = broker, broker = moving_to, switched_at = {{millis now}}, paused_until = 0
		WHERE topic = ? AND pause_token = ? AND paused_until > {{millis now}} + ?`)
	t.sql.leased = render(outboxStates.Replace(`
		SELECT count(*) FROM {{.Outbox}} WHERE state = {{ready}} AND due_at > {{now}} AND lease_token <> 0 AND topic = ?`))
	return t
}

// All returns every route, by topic.
func (t *Routes) All(ctx context.Context) ([]Route, error) {
	return t.read(ctx, withList(t.sql.read, "1 = 1", 1))
}

// topicsPerStatement keeps a statement inside every dialect's limits.
const topicsPerStatement = 500

// InForce returns the route of each topic. One that has none gets the broker that first
// names, unless another relay is quicker. Sort topics, so that two calls cannot deadlock.
func (t *Routes) InForce(ctx context.Context, topics []string, first func(topic string) string) (routes []Route, err error) {
	for chunk := range slices.Chunk(topics, topicsPerStatement) {
		found, err := t.Of(ctx, chunk...)
		if err == nil && len(found) < len(chunk) {
			found, err = t.add(ctx, chunk, first)
		}
		if err != nil {
			return nil, err
		}
		routes = append(routes, found...)
	}
	return routes, nil
}

// add stores a route for those of the topics that have none, and returns the routes of all.
func (t *Routes) add(ctx context.Context, topics []string, first func(topic string) string) (unstored []Route, err error) {
	var args []any
	for _, topic := range topics {
		// A longer topic cannot have a row. Only another program can insert a message for one.
		if len(topic) > oncemill.MaxTopicBytes {
			unstored = append(unstored, Route{Topic: topic, Broker: first(topic)})
		} else {
			args = append(args, []byte(topic), []byte(first(topic)), []byte{}, []byte{})
		}
	}
	if n := len(topics) - len(unstored); n > 0 {
		if _, err := t.db.Write(ctx, withList(t.sql.add, "(?,?,?,0,?,0,0)", n), args...); err != nil {
			return nil, err
		}
	}
	stored, err := t.Of(ctx, topics...)
	if err == nil && len(stored)+len(unstored) < len(topics) {
		err = fmt.Errorf("%s did not take a new route: look for a trigger or a rule on it", t.db.Layout().Routes())
	}
	return append(stored, unstored...), err
}

// Of returns the routes that are stored for a few topics, of which there is at least one.
func (t *Routes) Of(ctx context.Context, topics ...string) ([]Route, error) {
	return t.read(ctx, withList(withList(t.sql.read, "topic IN (...)", 1), "?", len(topics)), appendAsBytes(nil, topics)...)
}

func (t *Routes) read(ctx context.Context, statement string, args ...any) (routes []Route, err error) {
	err = t.db.Query(ctx, t.db.Pool(), func(scan dbconn.Scan) error {
		var r Route
		var switchedAt int64
		var paused bool
		err := scan(dbconn.Text(&r.Topic), dbconn.Text(&r.Broker), dbconn.Text(&r.Previous), &switchedAt, dbconn.Text(&r.MovingTo), &paused)
		r.SwitchedAt = timeOrNever(switchedAt)
		if !paused {
			r.MovingTo = ""
		}
		routes = append(routes, r)
		return err
	}, statement, args...)
	return routes, err
}

// RoutePause stops every relay from sending a topic, for a time. If its holder dies it runs
// out, and the topic goes on as before. Once it has run out it cannot be used again.
type RoutePause struct {
	table *Routes
	topic []byte
	token int64
}

// The ways in which a pause fails.
var (
	ErrRouteBusy   = errors.New("another switch of this topic is under way, or has just ended")
	ErrPauseLapsed = errors.New("the topic's pause ran out before it could be renewed")
)

// Pause pauses a topic for d, on its way from one broker to another.
func (t *Routes) Pause(ctx context.Context, topic, from, to string, d time.Duration) (RoutePause, error) {
	p := RoutePause{t, []byte(topic), rand.Int64() | 1} // the token tells pauses apart, and guards no secret
	return p, t.change(ctx, ErrRouteBusy, t.sql.pause, []byte(to), p.token, d.Milliseconds(), p.topic, []byte(from))
}

// Renew makes the pause end d from now.
func (p RoutePause) Renew(ctx context.Context, d time.Duration) error {
	return p.table.change(ctx, ErrPauseLapsed, p.table.sql.renew, d.Milliseconds(), d.Milliseconds(), p.topic, p.token)
}

// Leased counts the topic's rows that some relay may still be sending.
func (p RoutePause) Leased(ctx context.Context) (rows int64, err error) {
	db := p.table.db
	err = db.Query(ctx, db.Pool(), func(scan dbconn.Scan) error { return scan(&rows) }, p.table.sql.leased, p.topic)
	return rows, err
}

// Switch changes the route, and ends the pause. At least margin of the pause must be left,
// so that no relay can see it run out while the change is being committed.
func (p RoutePause) Switch(ctx context.Context, margin time.Duration) error {
	return p.table.change(ctx, ErrPauseLapsed, p.table.sql.flip, p.topic, p.token, margin.Milliseconds())
}

// End ends the pause, and leaves the route as it is.
func (p RoutePause) End(ctx context.Context) error {
	return p.table.change(ctx, nil, p.table.sql.resume, p.topic, p.token)
}

// change returns refused if the statement found no row to change.
func (t *Routes) change(ctx context.Context, refused error, statement string, args ...any) error {
	n, err := t.db.Write(ctx, statement, args...)
	if err == nil && n == 0 {
		return refused
	}
	return err
}
