package tables

import (
	"context"
	"slices"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/database"
	"github.com/oncemill/oncemill/internal/database/dbconn"
)

// PartBytes fits a max_allowed_packet of 1 MiB, even if the driver escapes every byte.
const PartBytes = 256 << 10

// parts is the dead_letter_part table. It holds the content of a dead letter, or of
// a waiting message, that is too large for one statement.
type parts struct {
	db  *database.DB
	sql struct{ add, read, remove string }
}

func newParts(db *database.DB) *parts {
	t, render := &parts{db: db}, renderer(db, db.Layout().DeadLetterParts())
	t.sql.add = render(`INSERT INTO {{table}} (letter_key, part, field, content) VALUES (?,?,?,?)`)
	t.sql.read = render(`SELECT field, content FROM {{table}} WHERE letter_key = ? ORDER BY part`)
	t.sql.remove = render(`DELETE FROM {{table}} WHERE letter_key = ?`)
	return t
}

// metadataInParts fills the metadata column of a row that is stored in parts. It
// is not JSON, so a build that knows no parts refuses to replay the empty row.
const metadataInParts = "stored in parts"

// head returns what a row holds itself when its content is in parts.
func (c *Content) head() Content {
	return Content{MessageID: firstBytes(c.MessageID, oncemill.MaxBizIDBytes), Metadata: []byte(metadataInParts)}
}

// fields names the content by the values of the field column.
func (c *Content) fields() map[string]*[]byte {
	return map[string]*[]byte{"message_id": &c.MessageID, "metadata": &c.Metadata, "payload": &c.Payload, "delivery": &c.Delivery}
}

// replace stores c under key. tx must have locked the row that owns the parts, so
// that no repeat of the message writes its own meanwhile.
func (t *parts) replace(ctx context.Context, tx dbconn.Execer, key []byte, c Content) error {
	if err := t.remove(ctx, tx, key); err != nil {
		return err
	}
	number := 0
	for field, value := range c.fields() {
		for part := range slices.Chunk(*value, PartBytes) {
			number++
			if _, err := t.db.Exec(ctx, tx, t.sql.add, key, number, []byte(field), part); err != nil {
				return err
			}
		}
	}
	return nil
}

// join reads the content under key. It reports false if there is none.
func (t *parts) join(ctx context.Context, q dbconn.Querier, key []byte) (whole Content, present bool, err error) {
	fields := whole.fields()
	err = t.db.Query(ctx, q, func(scan dbconn.Scan) error {
		var field string
		var part []byte
		err := scan(dbconn.Text(&field), &part)
		if value, ok := fields[field]; ok {
			*value, present = append(*value, part...), true
		}
		return err
	}, t.sql.read, key)
	return whole, present, err
}

func (t *parts) remove(ctx context.Context, tx dbconn.Execer, key []byte) error {
	_, err := t.db.Exec(ctx, tx, t.sql.remove, key)
	return err
}

func firstBytes(b []byte, n int) []byte { return b[:min(len(b), n)] }
