package outboxdb

import (
	"context"

	"github.com/oncemill/oncemill/internal/dbconn"
	"github.com/oncemill/oncemill/internal/dialect"
)

// Candidate is a row that may be ready to publish.
type Candidate struct {
	ID int64
	// After is the row of the same key that must be published first, or 0.
	After int64
	Key   string
	Topic string
	Bytes int
	Held  bool
}

// Due returns the ready rows that have been due longest, apart from those of
// the topics to skip.
func (t Table) Due(ctx context.Context, limit int, skip []string) ([]Candidate, error) {
	where := "state = " + Ready + " AND due_at <= " + t.syntax.Now
	var args []any
	if len(skip) > 0 {
		where += " AND topic NOT IN (" + dialect.List("?", len(skip)) + ")"
		for _, topic := range skip {
			args = append(args, []byte(topic))
		}
	}
	return t.candidates(ctx, "_due", where+" ORDER BY due_at, id LIMIT ?", append(args, limit))
}

// HeldFrom returns the first held rows of the keys from the given one on.
// Nothing wakes a held row, so no crash can strand one: relays keep walking
// the held keys, and a page's last key is left for the next lap.
func (t Table) HeldFrom(ctx context.Context, key string, limit int) ([]Candidate, error) {
	return t.candidates(ctx, "_held", "state = "+Held+" AND msg_key >= ? ORDER BY msg_key, id LIMIT ?", []any{[]byte(key), limit})
}

func (t Table) candidates(ctx context.Context, index, rest string, args []any) ([]Candidate, error) {
	var found []Candidate
	err := t.engine.Query(ctx, t.engine.Pool(), func(scan dbconn.Scan) error {
		var c Candidate
		err := scan(&c.ID, dbconn.Text(&c.Key), dbconn.Text(&c.Topic), &c.Bytes, &c.Held, &c.After)
		found = append(found, c)
		return err
	}, `
		SELECT id, msg_key, topic, length(payload) + length(metadata), state = `+Held+`, `+t.predecessor()+`
		FROM `+t.name+` o`+t.useIndex(index)+`
		WHERE `+rest, args...)
	return found, err
}

// predecessor is the id of the last undelayed row before o with o's key, or 0.
func (t Table) predecessor() string {
	return `COALESCE((
			SELECT p.id FROM ` + t.name + ` p` + t.useIndex("_key") + `
			WHERE p.msg_key = o.msg_key AND p.is_delayed = 0 AND p.id < o.id
			ORDER BY p.msg_key DESC, p.is_delayed DESC, p.id DESC LIMIT 1), 0)`
}
