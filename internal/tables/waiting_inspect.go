package tables

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/oncemill/oncemill/internal/database"
	"github.com/oncemill/oncemill/internal/database/dbconn"
)

// WaitingReport answers an operator's questions about the waiting_message table. It only reads.
type WaitingReport struct {
	// Kept lists the rows. Each has its [Kept.Wait] set.
	Kept *KeptMessages

	db    *database.DB
	parts *parts
	sql   struct{ firstOfKey, counts, holds, oldest string }
}

// WaitState says why a row is in the waiting table.
type WaitState string

// The states.
const (
	WaitRetrying WaitState = "retrying"
	WaitReady    WaitState = "ready"
	WaitBehind   WaitState = "behind"
	WaitTooEarly WaitState = "too-early"
	WaitRunning  WaitState = "running"
	WaitReplay   WaitState = "replay"
	WaitHolding  WaitState = "holding"
)

// Wait is what a waiting row has that a dead letter does not.
type Wait struct {
	State WaitState
	// NextTry is zero for a row that is running, behind another, or holding its key.
	NextTry time.Time
	// Failures counts every failed try, also those that used no attempt.
	Failures int64
	// Letter is set if the row has no content, and stands for that dead letter.
	Letter Ref
	// Behind is the first message of the row's ordering key, if State is [WaitBehind]:
	// a waiting row, or the dead letter that holds the key.
	Behind      Ref
	BehindBizID string

	keyHash int64
}

func newWaitingReport(db *database.DB) *WaitingReport {
	t, render := &WaitingReport{db: db, parts: newParts(db)}, renderer(db, db.Layout().Waiting())
	t.Kept = &KeptMessages{
		db: db, source: FromWaiting, scan: scanWait, complete: t.complete,
		heads: renderWaitingHeads(db, render),
		list: render(`
			SELECT id, letter_key, consumer, biz_type, biz_id, execute_time,
				{{firstBytes "topic"}}, {{firstBytes "message_id"}}, {{firstBytes "metadata"}}, {{firstBytes "payload"}},
				COALESCE(split_bytes, length(payload)), split_bytes IS NOT NULL, delivery,
				{{firstBytes "last_error"}}, attempts, failures, {{millis "created_at"}},
				key_hash, place, due_at, lease_token <> 0 AND due_at > {{millis now}}, letter_id,
				EXISTS (SELECT 1 FROM {{.DeadLetters}} d WHERE d.id = w.letter_id AND d.replaying = 1)
			FROM {{table}} w WHERE ... LIMIT ?`),
	}
	t.sql.firstOfKey = render(`
		SELECT id, biz_id, COALESCE((SELECT d.id FROM {{.DeadLetters}} d WHERE d.id = w.letter_id AND d.replaying = 0), 0)
		FROM {{table}} w {{useIndex "_key"}}
		WHERE consumer = ? AND key_hash = ?
		ORDER BY place, id LIMIT 1`)

	// counts and oldest each read only the columns of one index, because the rows are wide.
	t.sql.counts = render(`
		SELECT consumer, count(*), count(CASE WHEN due_at = ? THEN 1 END), min(due_at), {{millis now}}
		FROM {{table}} {{useIndex "_due"}} GROUP BY consumer`)
	t.sql.oldest = render(`
		SELECT w.consumer, {{millis now}} - {{millis "w.created_at"}}
		FROM (SELECT min(id) AS id FROM {{table}} {{useIndex "_key"}} WHERE place >= ? GROUP BY consumer) f
		CROSS JOIN {{table}} w WHERE w.id = f.id`)
	t.sql.holds = render(`
		SELECT w.consumer, count(*), count(CASE WHEN w.due_at = ? THEN 1 END), min(d.id)
		FROM {{.DeadLetters}} d CROSS JOIN {{table}} w
		WHERE d.replaying = 0 AND w.letter_key = d.letter_key AND w.letter_id = d.id GROUP BY w.consumer`)
	return t
}

func scanWait(scan dbconn.Scan, k *Kept) error {
	var w Wait
	var createdAt, place, dueAt, letterID int64
	var running bool
	err := scan(&k.Ref.ID, &k.LetterKey, dbconn.Text(&k.Key.Consumer), dbconn.Text(&k.Key.BizType), dbconn.Text(&k.Key.BizID), &k.Key.ExecuteTime,
		dbconn.Text(&k.Topic), &k.Content.MessageID, &k.Content.Metadata, &k.Content.Payload,
		&k.PayloadBytes, &k.InParts, &k.Content.Delivery,
		dbconn.Text(&k.Error), &k.Attempts, &w.Failures, &createdAt,
		&w.keyHash, &place, &dueAt, &running, &letterID, &k.Replaying)
	if letterID != 0 {
		w.Letter = Ref{FromConsumer, letterID}
	}
	switch {
	case letterID != 0 && !k.Replaying:
		w.State = WaitHolding
	case dueAt == Never:
		w.State = WaitBehind
	case running:
		w.State = WaitRunning
	default:
		w.State, w.NextTry = scheduledState(k, place), time.UnixMilli(dueAt).UTC()
	}
	k.ParkedAt, k.Wait = time.UnixMilli(createdAt).UTC(), &w
	return err
}

// scheduledState is the state of a row that waits only for its time.
func scheduledState(k *Kept, place int64) WaitState {
	switch {
	case k.Replaying:
		return WaitReplay
	case place == PlaceEarly:
		return WaitTooEarly
	case k.Error == "":
		return WaitReady
	}
	return WaitRetrying
}

// complete names the message that a row is behind, and reads content that is stored in parts.
func (t *WaitingReport) complete(ctx context.Context, q dbconn.Querier, k *Kept, d Detail) (present bool, err error) {
	if k.Wait.State == WaitBehind {
		err = t.db.Query(ctx, q, func(scan dbconn.Scan) error {
			var id, holder int64
			var bizID string
			err := scan(&id, dbconn.Text(&bizID), &holder)
			switch {
			case holder != 0:
				k.Wait.Behind, k.Wait.BehindBizID = Ref{FromConsumer, holder}, bizID
			case id != k.Ref.ID:
				k.Wait.Behind, k.Wait.BehindBizID = Ref{FromWaiting, id}, bizID
			}
			return err
		}, t.sql.firstOfKey, []byte(k.Key.Consumer), k.Wait.keyHash)
	}
	if err != nil || !k.InParts || d == Summary {
		return true, err
	}
	whole, present, err := t.parts.join(ctx, q, (&WaitingRow{LetterKey: k.LetterKey, KeyHash: k.Wait.keyHash}).partsKey())
	k.Content = whole
	k.Content.Payload = firstBytes(whole.Payload, d.payload)
	return present, err
}

// WaitingBacklog is one consumer's rows.
type WaitingBacklog struct {
	Consumer string
	// Messages leaves out the rows that hold a key. Behind is those of them that only wait for an earlier message.
	Messages, Behind int64
	// OldestAge leaves out replays, whose row may be as old as their letter.
	OldestAge time.Duration
	// Overdue is the longest time that a row has been due and not taken.
	Overdue time.Duration
	// HeldKeys counts the dead letters that hold their key, and FirstHolder is the oldest of them.
	HeldKeys    int64
	FirstHolder Ref
}

// Backlogs returns the backlog of each consumer that has rows, by name.
func (t *WaitingReport) Backlogs(ctx context.Context) ([]WaitingBacklog, error) {
	backlogs := map[string]WaitingBacklog{}
	err := t.db.Query(ctx, t.db.Pool(), func(scan dbconn.Scan) error {
		var b WaitingBacklog
		var firstDue, now int64
		err := scan(dbconn.Text(&b.Consumer), &b.Messages, &b.Behind, &firstDue, &now)
		b.Overdue = time.Duration(max(now-firstDue, 0)) * time.Millisecond
		backlogs[b.Consumer] = b
		return err
	}, t.sql.counts, Never)
	if err != nil || len(backlogs) == 0 {
		return nil, err
	}
	// The table may change between the statements, so the later ones only adjust what the first found.
	err = t.db.Query(ctx, t.db.Pool(), func(scan dbconn.Scan) error {
		var consumer string
		var age int64
		err := scan(dbconn.Text(&consumer), &age)
		if b, ok := backlogs[consumer]; ok {
			b.OldestAge = time.Duration(max(age, 0)) * time.Millisecond
			backlogs[consumer] = b
		}
		return err
	}, t.sql.oldest, PlaceOrdinary)
	if err != nil {
		return nil, err
	}
	err = t.db.Query(ctx, t.db.Pool(), func(scan dbconn.Scan) error {
		var consumer string
		var holds, neverDue, first int64
		err := scan(dbconn.Text(&consumer), &holds, &neverDue, &first)
		if b, ok := backlogs[consumer]; ok {
			b.Messages, b.Behind = max(b.Messages-holds, 0), max(b.Behind-neverDue, 0)
			b.HeldKeys, b.FirstHolder = holds, Ref{FromConsumer, first}
			backlogs[consumer] = b
		}
		return err
	}, t.sql.holds, Never)
	var list []WaitingBacklog
	for _, name := range slices.Sorted(maps.Keys(backlogs)) {
		list = append(list, backlogs[name])
	}
	return list, err
}
