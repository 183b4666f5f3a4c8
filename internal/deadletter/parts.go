package deadletter

import (
	"context"
	"slices"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/engine"
)

// partBytes fits a max_allowed_packet of 1 MiB, even if the driver escapes every byte.
const partBytes = 256 << 10

// splitMetadata fills the metadata column of a letter that is stored in parts. It
// is not JSON, so a build that knows no parts refuses to replay the empty row.
const splitMetadata = "stored in parts"

// Content is a message as it is stored.
type Content struct{ MessageID, Metadata, Payload []byte }

func (c *Content) size() int { return len(c.MessageID) + len(c.Metadata) + len(c.Payload) }

// fields names the content by the values of the field column.
func (c *Content) fields() map[string]*[]byte {
	return map[string]*[]byte{"message_id": &c.MessageID, "metadata": &c.Metadata, "payload": &c.Payload}
}

// parkInParts stores a letter that one statement cannot carry. Its row has no
// content, and split_bytes gives the size of its payload.
func (t Table) parkInParts(ctx context.Context, l Letter, reason string, c Content) error {
	ctx, cancel := context.WithTimeout(ctx, dbconn.StatementLimit)
	defer cancel()
	return t.engine.InTx(ctx, func(ctx context.Context, tx *engine.Tx) error {
		head := Content{MessageID: c.MessageID[:min(len(c.MessageID), oncemill.MaxBizIDBytes)], Metadata: []byte(splitMetadata)}
		query, args := t.upsert(l, reason, head, len(c.Payload))
		if _, err := t.engine.Exec(ctx, tx, query, args...); err != nil {
			return err
		}
		// The upsert has locked the row, so no repeat writes its parts meanwhile.
		if err := t.removeParts(ctx, tx, l.LetterKey); err != nil {
			return err
		}
		number := 0
		for field, value := range c.fields() {
			for part := range slices.Chunk(*value, partBytes) {
				number++
				_, err := t.engine.Exec(ctx, tx, "INSERT INTO "+t.parts+" (letter_key, part, field, content) VALUES (?,?,?,?)",
					l.LetterKey, number, []byte(field), part)
				if err != nil {
					return err
				}
			}
		}
		return nil
	})
}

func (t Table) removeParts(ctx context.Context, tx dbconn.Execer, letterKey []byte) error {
	_, err := t.engine.Exec(ctx, tx, "DELETE FROM "+t.parts+" WHERE letter_key = ?", letterKey)
	return err
}

// Join returns the content of a letter that is stored in parts.
func (t Table) Join(ctx context.Context, q dbconn.Querier, id int64) (c Content, found bool, err error) {
	fields := c.fields()
	err = t.engine.Query(ctx, q, func(scan dbconn.Scan) error {
		var field string
		var part []byte
		err := scan(dbconn.Text(&field), &part)
		if value, ok := fields[field]; ok {
			*value, found = append(*value, part...), true
		}
		return err
	}, "SELECT field, content FROM "+t.parts+" WHERE letter_key = (SELECT letter_key FROM "+t.name+" WHERE id = ?) ORDER BY part", id)
	return c, found, err
}
