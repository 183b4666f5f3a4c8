package outboxdb

import (
	"context"
	"fmt"
	"strings"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/database/dialect"
)

// A statement of several rows stays inside every dialect's limits on size and
// arguments, even where a driver doubles the bytes by escaping them.
const (
	maxInsertRows  = 500
	maxInsertBytes = 1 << 20
	// packetRoom is for the text of a statement, and for the values written into it.
	packetRoom = 64 << 10
)

func (r *Row) size() int {
	return len(r.Topic) + len(r.MessageID) + len(r.BizID) + len(r.BizType) + len(r.Key) + len(r.Metadata) + len(r.Payload)
}

// Insert adds rows, in order, in the caller's transaction.
func (t Table) Insert(ctx context.Context, tx dbconn.Execer, rows []Row) error {
	// MySQL answers a statement that is too large by closing the connection.
	limit := t.engine.Layout().Site.MaxPacket
	for i := range rows {
		if size := rows[i].size(); limit > 0 && size > limit-packetRoom {
			return oncemill.Permanent(fmt.Errorf("%w: the message has %d bytes, and the server's max_allowed_packet of %d leaves room for %d: raise it",
				oncemill.ErrTooLarge, size, limit, limit-packetRoom))
		}
	}
	for len(rows) > 0 {
		n, size := 1, rows[0].size()
		for ; n < min(len(rows), maxInsertRows) && size+rows[n].size() <= maxInsertBytes; n++ {
			size += rows[n].size()
		}
		if err := t.insert(ctx, tx, rows[:n]); err != nil {
			return err
		}
		rows = rows[n:]
	}
	return nil
}

func (t Table) insert(ctx context.Context, tx dbconn.Execer, rows []Row) error {
	var values []string
	var args []any
	for i := range rows {
		r := &rows[i]
		args = append(args, []byte(r.Topic), []byte(r.MessageID), []byte(r.BizID), []byte(r.BizType), []byte(r.Key),
			r.Metadata, dialect.NotNull(r.Payload))
		if r.Due == 0 {
			values = append(values, "(?,?,?,?,?,?,?,0,"+t.syntax.Now+")")
		} else {
			values = append(values, "(?,?,?,?,?,?,?,1,"+t.syntax.FromMillis+")")
			args = append(args, r.Due)
		}
	}
	added, err := t.engine.Exec(ctx, tx, "INSERT INTO "+t.name+
		" (topic, message_id, biz_id, biz_type, msg_key, metadata, payload, is_delayed, due_at) VALUES "+strings.Join(values, ","), args...)
	if err == nil && added < int64(len(rows)) {
		return fmt.Errorf("%s took %d of %d rows: look for a trigger or a rule on it", t.name, added, len(rows))
	}
	return err
}
