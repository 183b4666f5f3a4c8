package tables

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/oncemill/oncemill/internal/database"
	"github.com/oncemill/oncemill/internal/database/dbconn"
)

// Health is what doctor and the console's overview read. They are needed most when a
// backlog is large, so each statement reads a bounded window of rows, in the order of an
// index. A count that fills its window is marked as a lower bound.
type Health struct {
	db  *database.DB
	sql struct {
		due, later, held, parked, first, outboxError string
		nextWaiter, waiting, firstWaiting, letters   string
		lastSent, lastSentOf                         string
		rates                                        []string
	}
}

// The sizes of the windows.
const (
	// HealthWindow is for each state of outbox rows, and for one consumer's waiting rows.
	HealthWindow = 5_000
	// sharedWindow is divided among the consumers that have waiting rows, or among the shards.
	sharedWindow = 10_000
	// letterWindow is larger, because one window must serve all consumers.
	letterWindow = 200_000
)

// Amount is a number of rows.
type Amount struct {
	N int64
	// AtLeast is set if the count stopped at the end of its window.
	AtLeast bool
}

// Plus adds two amounts.
func (a Amount) Plus(b Amount) Amount { return Amount{a.N + b.N, a.AtLeast || b.AtLeast} }

// withLimit writes a window's size into a statement. For a placeholder, PostgreSQL may
// keep a plan that expects to read a tenth of the table.
func withLimit(statement string, rows int) string {
	return strings.Replace(statement, "LIMIT ...", "LIMIT "+strconv.Itoa(rows), 1)
}

func newHealth(db *database.DB) *Health {
	t, l := &Health{db: db}, db.Layout()

	// A lease or a failure moves due_at, so a row's age counts from its insertion.
	// That of a delayed row counts from its latest due time.
	outboxWindow := func(rows string) string {
		return withLimit(renderer(db, l.Outbox())(outboxStates.Replace(`
			SELECT topic, count(*), count(CASE WHEN timer = 1 THEN 1 END),
				COALESCE({{millis "min(CASE WHEN timer = 0 THEN since END)"}}, 0),
				COALESCE(min(CASE WHEN failed = 1 THEN id END), 0), COALESCE({{millis "max(CASE WHEN failed = 1 THEN due_at END)"}}, 0)
			FROM (
				SELECT id, topic, due_at,
					CASE WHEN is_delayed = 1 OR state = {{parked}} THEN due_at ELSE created_at END AS since,
					CASE WHEN is_delayed = 1 AND state = {{ready}} AND lease_token = 0 AND last_error IS NULL AND due_at > {{now}} THEN 1 ELSE 0 END AS timer,
					CASE WHEN last_error IS NULL THEN 0 ELSE 1 END AS failed
				FROM `+rows+`) w
			GROUP BY topic`)), HealthWindow)
	}
	inState := func(where string) string {
		return outboxWindow(`{{table}}{{useIndex "_due"}} WHERE ` + where + ` ORDER BY due_at, id LIMIT ...`)
	}
	t.sql.due, t.sql.later = inState(`state = {{ready}} AND due_at <= {{now}}`), inState(`state = {{ready}} AND due_at > {{now}}`)
	t.sql.held, t.sql.parked = inState(`state = {{held}}`), inState(`state = {{parked}}`)
	t.sql.first = outboxWindow(`(
		SELECT id, topic, due_at, created_at, is_delayed, state, lease_token, substr(last_error, 1, 1) AS last_error
		FROM {{table}}{{useIndex ""}} ORDER BY id LIMIT ...) f WHERE state <> {{parked}}`)
	t.sql.outboxError = renderer(db, l.Outbox())(`SELECT {{firstBytes "last_error"}} FROM {{table}} WHERE id = ? AND last_error IS NOT NULL`)

	render := renderer(db, l.Waiting())
	t.sql.nextWaiter = render(`SELECT consumer FROM {{table}}{{useIndex "_due"}} WHERE consumer >= ? ORDER BY consumer LIMIT 1`)
	// holder is the dead letter that a row holds its key for, or 0 if the row is a message.
	t.sql.waiting = render(`
		SELECT count(*), count(CASE WHEN holder <> 0 THEN 1 END), count(CASE WHEN holder = 0 AND due_at = ? THEN 1 END),
			COALESCE(min(CASE WHEN holder <> 0 THEN holder END), 0), COALESCE(min(due_at), 0),
			COALESCE({{millis "min(CASE WHEN holder = 0 AND place >= ? THEN created_at END)"}}, 0),
			COALESCE({{millis "min(CASE WHEN holder <> 0 THEN created_at END)"}}, 0)
		FROM (
			SELECT due_at, place, created_at, CASE WHEN letter_id = 0 THEN 0
				ELSE COALESCE((SELECT d.id FROM {{.DeadLetters}} d WHERE d.id = w.letter_id AND d.replaying = 0), 0) END AS holder
			FROM {{table}} w{{useIndex "_due"}} WHERE consumer = ? ORDER BY due_at LIMIT ...) w`)
	t.sql.firstWaiting = withLimit(render(`
		SELECT consumer, {{millis "min(created_at)"}}
		FROM (SELECT consumer, place, created_at FROM {{table}}{{useIndex ""}} ORDER BY id LIMIT ...) w
		WHERE place >= ? GROUP BY consumer`), HealthWindow)

	t.sql.letters = withLimit(renderer(db, l.DeadLetters())(`
		SELECT consumer, count(*), {{millis "min(created_at)"}}, {{millis "max(created_at)"}}
		FROM (SELECT consumer, created_at FROM {{table}} LIMIT ...) d GROUP BY consumer ORDER BY consumer`), letterWindow)

	for _, shard := range l.Records {
		t.sql.rates = append(t.sql.rates, withLimit(renderer(db, shard.Name)(`
			SELECT consumer, count(*), {{millis "min(created_at)"}}, {{millis "max(created_at)"}}
			FROM (SELECT consumer, created_at FROM {{table}} WHERE created_at >= {{fromMillis}} ORDER BY created_at DESC LIMIT ...) r
			GROUP BY consumer`), t.rateWindow()))
	}

	render = renderer(db, l.Sent())
	t.sql.lastSent = render(`SELECT sent_at, broker FROM {{table}} ORDER BY id DESC LIMIT 1`)
	t.sql.lastSentOf = render(`SELECT sent_at, broker FROM {{table}}{{useIndex "_topic"}} WHERE topic = ? ORDER BY sent_at DESC LIMIT 1`)
	return t
}

func (t *Health) query(ctx context.Context, each func(dbconn.Scan) error, statement string, args ...any) error {
	return t.db.Query(ctx, t.db.Pool(), each, statement, args...)
}

// earlier returns the earlier of two times, of which a zero one is unknown.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || (!b.IsZero() && b.Before(a)) {
		return b
	}
	return a
}

// TopicBacklog is one topic's rows in the outbox.
type TopicBacklog struct {
	Topic                    string
	Pending, Delayed, Parked Amount
	// These are the times of the oldest such row. Held rows are among the pending ones.
	PendingSince, HeldSince, ParkedSince time.Time
	// Error is why a pending row's last publish failed, and NextTry is the latest due time of such a row.
	Error   string
	NextTry time.Time

	failedID int64
}

// topicWindow is one topic's share of a window on the outbox.
type topicWindow struct {
	backlog                *TopicBacklog
	rows, timers, failedID int64
	since, nextTry         time.Time
}

func (w topicWindow) notePending() {
	b := w.backlog
	b.PendingSince = earlier(b.PendingSince, w.since)
	if w.failedID != 0 && w.nextTry.After(b.NextTry) {
		b.failedID, b.NextTry = w.failedID, w.nextTry
	}
}

// Outbox returns the backlog of each topic that has rows, by name. Behind a full window
// there may be more topics, whose rows are younger.
func (t *Health) Outbox(ctx context.Context) ([]TopicBacklog, error) {
	topics := map[string]*TopicBacklog{}
	var err error
	read := func(statement string) (shares []topicWindow, full bool) {
		var total int64
		if err != nil {
			return nil, false
		}
		err = t.query(ctx, func(scan dbconn.Scan) error {
			var w topicWindow
			var topic string
			var since, nextTry int64
			err := scan(dbconn.Text(&topic), &w.rows, &w.timers, &since, &w.failedID, &nextTry)
			if topics[topic] == nil {
				topics[topic] = &TopicBacklog{Topic: topic}
			}
			w.backlog, w.since, w.nextTry = topics[topic], timeOrNever(since), timeOrNever(nextTry)
			shares, total = append(shares, w), total+w.rows
			return err
		}, statement)
		return shares, total == HealthWindow
	}

	due, moreDue := read(t.sql.due)
	held, moreHeld := read(t.sql.held)
	later, moreLater := read(t.sql.later)
	parked, moreParked := read(t.sql.parked)
	for _, w := range slices.Concat(due, held, later) {
		w.notePending()
		w.backlog.Pending.N += w.rows - w.timers
		w.backlog.Delayed.N += w.timers
	}
	for _, w := range held {
		w.backlog.HeldSince = w.since
	}
	for _, w := range parked {
		w.backlog.Parked.N, w.backlog.ParkedSince = w.rows, w.since
	}
	if moreDue || moreHeld || moreLater {
		// A row that has failed is due later than those never tried, so it may be past the
		// end of its window. But it is among the first that were written.
		first, _ := read(t.sql.first)
		for _, w := range first {
			w.notePending()
			w.backlog.Pending.N = max(w.backlog.Pending.N, w.rows-w.timers)
		}
	}

	var list []TopicBacklog
	for _, name := range slices.Sorted(maps.Keys(topics)) {
		b := topics[name]
		b.Pending.AtLeast, b.Delayed.AtLeast, b.Parked.AtLeast = moreDue || moreHeld || (moreLater && b.Pending.N > 0), moreLater, moreParked
		if b.failedID != 0 && err == nil {
			err = t.query(ctx, func(scan dbconn.Scan) error { return scan(dbconn.Text(&b.Error)) }, t.sql.outboxError, maxErrorBytes, b.failedID)
		}
		list = append(list, *b)
	}
	return list, err
}

// ConsumerWaits is one consumer's rows in the waiting table.
type ConsumerWaits struct {
	Consumer string
	// Messages leaves out the rows that hold a key. Behind is those of them that only wait for an earlier message.
	Messages Amount
	Behind   int64
	// Since is when the oldest was added. It leaves out replays, whose row may be as old as their letter.
	Since time.Time
	// FirstDue is the earliest due time, or zero if no row has one.
	FirstDue time.Time
	// HeldKeys counts the dead letters that hold their key, and FirstHolder is the oldest of them.
	HeldKeys    Amount
	HeldSince   time.Time
	FirstHolder Ref
}

// Waiting returns the rows of each consumer that has some, by name.
func (t *Health) Waiting(ctx context.Context) ([]ConsumerWaits, error) {
	var list []ConsumerWaits
	for from, found := "", true; found; {
		found = false
		err := t.query(ctx, func(scan dbconn.Scan) error {
			var w ConsumerWaits
			err := scan(dbconn.Text(&w.Consumer))
			list, from, found = append(list, w), w.Consumer+"\x00", true
			return err
		}, t.sql.nextWaiter, []byte(from))
		if err != nil {
			return nil, err
		}
	}
	window, anyFull := HealthWindow, false
	if len(list)*window > sharedWindow {
		window = max(sharedWindow/len(list)/1000, 1) * 1000
	}
	for i := range list {
		w := &list[i]
		err := t.query(ctx, func(scan dbconn.Scan) error {
			var rows, holds, holder, firstDue, since, heldSince int64
			err := scan(&rows, &holds, &w.Behind, &holder, &firstDue, &since, &heldSince)
			full := rows == int64(window)
			w.Messages, w.HeldKeys, anyFull = Amount{rows - holds, full}, Amount{holds, full}, anyFull || full
			w.Since, w.HeldSince, w.FirstHolder = timeOrNever(since), timeOrNever(heldSince), Ref{FromConsumer, holder}
			if firstDue != Never {
				w.FirstDue = timeOrNever(firstDue)
			}
			return err
		}, withLimit(t.sql.waiting, window), Never, PlaceOrdinary, []byte(w.Consumer))
		if err != nil {
			return nil, err
		}
	}
	if !anyFull {
		return list, nil
	}
	// The oldest rows have the longest pauses, so they may be past the end of a window.
	return list, t.query(ctx, func(scan dbconn.Scan) error {
		var consumer string
		var since int64
		err := scan(dbconn.Text(&consumer), &since)
		if i := slices.IndexFunc(list, func(w ConsumerWaits) bool { return w.Consumer == consumer }); i >= 0 && list[i].Messages.AtLeast {
			list[i].Since = earlier(list[i].Since, timeOrNever(since))
		}
		return err
	}, t.sql.firstWaiting, PlaceOrdinary)
}

// ConsumerRows is one consumer's dead letters or records, with the times of the first and the last.
type ConsumerRows struct {
	Consumer string
	Amount
	First, Last time.Time
}

func (t *Health) byConsumer(ctx context.Context, window int, statement string, args ...any) (list []ConsumerRows, err error) {
	var total int64
	err = t.query(ctx, func(scan dbconn.Scan) error {
		var r ConsumerRows
		var first, last int64
		err := scan(dbconn.Text(&r.Consumer), &r.N, &first, &last)
		r.First, r.Last = timeOrNever(first), timeOrNever(last)
		list, total = append(list, r), total+r.N
		return err
	}, statement, args...)
	for i := range list {
		list[i].AtLeast = total == int64(window)
	}
	return list, err
}

// Letters returns the dead letters of each consumer that has some, by name.
func (t *Health) Letters(ctx context.Context) ([]ConsumerRows, error) {
	return t.byConsumer(ctx, letterWindow, t.sql.letters)
}

// Rate is how fast a consumer adds records.
type Rate struct {
	PerSecond float64
	Last      time.Time
}

func (t *Health) rateWindow() int { return max(sharedWindow/len(t.db.Layout().Records), 100) }

// Rates measures each consumer that added a record in the span before now. If there are
// more records than its window holds, it measures over the shorter time that they cover.
func (t *Health) Rates(ctx context.Context, now time.Time, span time.Duration) (map[string]Rate, error) {
	rates := map[string]Rate{}
	for _, statement := range t.sql.rates {
		rows, err := t.byConsumer(ctx, t.rateWindow(), statement, now.Add(-span).UnixMilli())
		if err != nil {
			return nil, err
		}
		covered := span
		if len(rows) > 0 && rows[0].AtLeast {
			first := slices.MinFunc(rows, func(a, b ConsumerRows) int { return a.First.Compare(b.First) }).First
			covered = max(now.Sub(first), 100*time.Millisecond)
		}
		for _, r := range rows {
			rate := rates[r.Consumer]
			rate.PerSecond += float64(r.N) / covered.Seconds()
			if r.Last.After(rate.Last) {
				rate.Last = r.Last
			}
			rates[r.Consumer] = rate
		}
	}
	return rates, nil
}

// Sending is a row of the sent log. The zero value means that there is none.
type Sending struct {
	At     time.Time
	Broker string
}

// LastSent returns the log's latest row.
func (t *Health) LastSent(ctx context.Context) (Sending, error) {
	return t.sending(ctx, t.sql.lastSent)
}

// LastSentOf returns the log's latest row of a topic.
func (t *Health) LastSentOf(ctx context.Context, topic string) (Sending, error) {
	return t.sending(ctx, t.sql.lastSentOf, []byte(topic))
}

func (t *Health) sending(ctx context.Context, statement string, args ...any) (s Sending, err error) {
	err = t.query(ctx, func(scan dbconn.Scan) error {
		var at int64
		err := scan(&at, dbconn.Text(&s.Broker))
		s.At = timeOrNever(at)
		return err
	}, statement, args...)
	return s, err
}
