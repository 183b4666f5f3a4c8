package outboxdb

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/database/dialect"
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

// candidates finds each key's head with one seek. A row's predecessor would be
// more use, but MySQL would scan the whole key to find that, as it would if the
// ORDER BY left out msg_key.
//
// While an old snapshot is open, a seek steps over the key's deleted rows. So
// only the first row of each key seeks, and the others share its answer.
func (t Table) candidates(ctx context.Context, index, rest string, args []any) ([]Candidate, error) {
	var found []Candidate
	err := t.engine.Query(ctx, t.engine.Pool(), func(scan dbconn.Scan) error {
		found = append(found, Candidate{})
		c := &found[len(found)-1]
		return scan(&c.ID, dbconn.Text(&c.Key), dbconn.Text(&c.Topic), &c.Bytes, &c.Held, &c.head)
	}, `
		SELECT id, msg_key, topic, bytes, state = `+Held+`, CASE WHEN place > 1 THEN 0 ELSE COALESCE((
			SELECT CASE WHEN h.is_delayed = 0 THEN h.id END FROM `+t.name+` h`+t.useIndex("_key")+`
			WHERE `+t.floor.sameKey()+` ORDER BY h.msg_key, h.is_delayed, h.id LIMIT 1), 0) END
		FROM (
			SELECT page.*, row_number() OVER (PARTITION BY msg_key ORDER BY id) AS place
			FROM (SELECT id, msg_key, topic, length(payload) + length(metadata) AS bytes, state
			      FROM `+t.name+t.useIndex(index)+` WHERE `+rest+`) page) o`, args...)
	slices.SortFunc(found, func(a, b Candidate) int { return cmp.Or(strings.Compare(a.Key, b.Key), cmp.Compare(a.ID, b.ID)) })
	for i := range found {
		c := &found[i]
		if i > 0 && found[i-1].Key == c.Key {
			c.head = found[i-1].head
		}
		if c.head != 0 && c.head < c.ID {
			c.After = Unknown
		}
	}
	t.floor.note(found)
	return found, err
}

func asArgs(texts []string) []any {
	args := make([]any, len(texts))
	for i, text := range texts {
		args[i] = []byte(text)
	}
	return args
}
