package outboxdb

import (
	"context"
	"fmt"
	"hash/crc32"
	"strings"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/wire"
)

// A row is set aside by giving it another msg_key, so that the rows of its own
// key no longer wait for it. Each topic has only a few such keys, and only the
// first row of a key is tried, so a large backlog costs no more than a small one.
const (
	asidePrefix = "_oncemill_aside/"
	// asideEnd is the first key past all that have the prefix.
	asideEnd          = "_oncemill_aside0"
	asideKeysPerTopic = 8
)

// IsAside reports whether the row has been set aside.
func (r *Row) IsAside() bool { return strings.HasPrefix(r.Key, asidePrefix) }

// AsideKey returns the key that the row would be set aside under. Rows of one
// topic and key share it, and so stay in order.
func (r *Row) AsideKey() string {
	return fmt.Sprintf("%s%x/%d", asidePrefix, wire.Sum([]byte(r.Topic))[:16], crc32.ChecksumIEEE([]byte(r.Key))%asideKeysPerTopic)
}

// AsideKeys returns the keys under which rows are set aside, with one seek for each.
func (t Table) AsideKeys(ctx context.Context) (map[string]bool, error) {
	keys := map[string]bool{}
	for after := asidePrefix; ; {
		var key string
		err := t.engine.Query(ctx, t.engine.Pool(), func(scan dbconn.Scan) error { return scan(dbconn.Text(&key)) },
			"SELECT msg_key FROM "+t.name+t.useIndex("_key")+" WHERE msg_key > ? AND msg_key < ? ORDER BY msg_key LIMIT 1",
			[]byte(after), []byte(asideEnd))
		if err != nil || key == "" {
			return keys, err
		}
		keys[key], after = true, key
	}
}

// SetAside gives back rows under asideKey, and reports whether all were still ours.
func (l Lease) SetAside(ctx context.Context, asideKey string, rows []*Row) (bool, error) {
	ids := make([]int64, len(rows))
	for i, row := range rows {
		ids[i] = row.ID
		if err := l.saveKey(ctx, row); err != nil {
			return false, err
		}
	}
	n, err := l.table.update(ctx, ids, "msg_key = ?, is_delayed = 0, state = "+Held+", lease_token = 0, due_at = "+l.table.syntax.Now,
		l.mine(), []byte(asideKey))
	return n == int64(len(ids)), err
}

// saveKey copies the key into the metadata of a row that has it only in msg_key,
// as a row that another program inserted may.
func (l Lease) saveKey(ctx context.Context, row *Row) error {
	stored, err := wire.DecodeMetadata(row.Metadata)
	if err != nil || stored[oncemill.MetadataKey] != "" {
		return nil // a row with bad metadata is parked when its turn comes
	}
	msg, _ := row.Message()
	_, err = l.table.update(ctx, []int64{row.ID}, "metadata = ?", l.mine(), wire.EncodeMetadata(msg.Metadata))
	return err
}
