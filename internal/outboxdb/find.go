package outboxdb

import (
	"context"
	"fmt"

	"github.com/oncemill/oncemill/internal/dbconn"
	"github.com/oncemill/oncemill/internal/dialect"
)

// Candidate is a row that may be ready to publish.
type Candidate struct {
	ID    int64
	Key   string
	Topic string
	Bytes int
	Held  bool
	// After is the row of the same key that must be published first, 0 for none,
	// or [Unknown].
	After int64
	// head is the first undelayed row of the key, or 0.
	head int64
}

// Unknown is the After of a row that waits for some row, until [Table.Link] finds which.
const Unknown = -1

// Due returns the ready rows that have been due longest, apart from those of
// the topics to skip.
func (t Table) Due(ctx context.Context, limit int, skip []string) ([]Candidate, error) {
	where := t.free() + t.floor.dueBound(t.syntax)
	if len(skip) > 0 {
		where += " AND topic NOT IN (" + dialect.List("?", len(skip)) + ")"
	}
	return t.candidates(ctx, "_due", where+" ORDER BY due_at, id LIMIT ?", append(asArgs(skip), limit))
}

// heldPage is small so that one key's backlog leaves room for other keys. Pages
// grow while they hold several keys.
const heldPage = 32

// Held goes on with an endless walk over the held keys, and returns about limit
// rows, the first few of each key. Nothing wakes a held row, so no crash can
// strand one. from is "" at first, and then the next of the call before.
func (t Table) Held(ctx context.Context, from string, limit int) (found []Candidate, next string, err error) {
	size := heldPage
	for next = from; len(found) < limit; {
		page, err := t.candidates(ctx, "_held", "state = "+Held+t.floor.heldBound()+" AND msg_key >= ? ORDER BY msg_key, id LIMIT ?", []any{[]byte(next), size})
		if err != nil {
			return nil, from, err
		}
		found = append(found, page...)
		switch {
		case len(page) == size:
			last := page[size-1].Key
			if next = last + "\x00"; page[size/2].Key != last {
				size = max(min(4*size, limit-len(found)), heldPage)
			} else {
				size = heldPage
			}
		case len(found) == 0 && next != "":
			next = ""
		default:
			return found, "", nil
		}
	}
	return found, next, nil
}

// candidates finds each row's head with one seek. Its predecessor would be
// more use, but MySQL would scan the whole key to find that, as it would if
// the ORDER BY left out msg_key.
func (t Table) candidates(ctx context.Context, index, rest string, args []any) ([]Candidate, error) {
	query := `
		SELECT id, msg_key, topic, length(payload) + length(metadata), state = ` + Held + `, (
			SELECT CASE WHEN h.is_delayed = 0 THEN h.id ELSE 0 END FROM ` + t.name + ` h` + t.useIndex("_key") + `
			WHERE h.msg_key = o.msg_key ORDER BY h.msg_key, h.is_delayed, h.id LIMIT 1)
		FROM ` + t.name + ` o` + t.useIndex(index) + `
		WHERE ` + rest
	if t.floor != nil {
		query = t.candidatesAboveFloor(rest)
	}
	var found []Candidate
	err := t.engine.Query(ctx, t.engine.Pool(), func(scan dbconn.Scan) error {
		var c Candidate
		err := scan(&c.ID, dbconn.Text(&c.Key), dbconn.Text(&c.Topic), &c.Bytes, &c.Held, &c.head)
		if c.head == sameHead {
			c.head = found[len(found)-1].head
		}
		if c.head != 0 && c.head < c.ID {
			c.After = Unknown
		}
		found = append(found, c)
		return err
	}, query, args...)
	if t.floor != nil {
		t.floor.note(found)
	}
	return found, err
}

// sameHead is the head of a row whose key is that of the row before it.
const sameHead = -1

// candidatesAboveFloor is the query for a table that may be full of deleted
// rows, which a seek has to step over. So it seeks once for each key, and from
// the floor, unless the key has a row below it. Comparing whole index entries
// leaves the planner no other index to choose.
func (t Table) candidatesAboveFloor(rest string) string {
	return fmt.Sprintf(`
		SELECT id, msg_key, topic, bytes, state = `+Held+`,
		       CASE WHEN row_number() OVER (PARTITION BY msg_key ORDER BY id) > 1 THEN %d ELSE COALESCE((
				SELECT CASE WHEN h.is_delayed = 0 THEN h.id END FROM %s h
				WHERE (h.msg_key, h.is_delayed, h.id) >= (o.msg_key, 0, CASE WHEN o.id < %d THEN 0 ELSE %[3]d END::bigint) AND h.msg_key <= o.msg_key
				ORDER BY h.msg_key, h.is_delayed, h.id LIMIT 1), 0) END
		FROM (SELECT id, msg_key, topic, length(payload) + length(metadata) AS bytes, state FROM %[2]s WHERE %[4]s) o
		ORDER BY msg_key, id`, sameHead, t.name, t.floor.id, rest)
}

func asArgs(texts []string) []any {
	args := make([]any, len(texts))
	for i, text := range texts {
		args[i] = []byte(text)
	}
	return args
}
