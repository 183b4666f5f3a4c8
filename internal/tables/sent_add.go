package tables

import (
	"context"
	"fmt"
	"strings"

	"github.com/oncemill/oncemill"
)

// logRows copies leased rows to the log.
//
// Only another program can have inserted a topic or an id of over 1,024 bytes. It is cut,
// because PostgreSQL could not index it, and the relay would send its batch for ever.
// On SQLite, a part of an empty value is NULL.
// The 200 bytes are for the row's other columns and its index entries.
const logRows = `
	INSERT INTO {{.Sent}} (topic, message_id, biz_id, biz_type, msg_key, metadata, payload, content, size_bytes, broker, written_at, sent_at, parent)
	SELECT COALESCE(substr(topic, 1, 1024), topic), message_id, COALESCE(substr(biz_id, 1, 1024), biz_id), biz_type, ORDERING_KEY, metadata,
	       {{if $whole}} payload {{else}} COALESCE(substr(topic, 1, 0), topic) {{end}}, {{$content}},
	       200 + length(message_id) + 2 * length(biz_id) + length(msg_key) + length(metadata) {{if $whole}} + length(payload) {{end}},
	       ?, {{millis "created_at"}}, {{millis now}}, parent
	FROM {{table}}{{useIndex ""}} WHERE id IN (...) AND lease_token = ? ORDER BY id`

func newLogRowsSQL(render func(string) string) map[SentContent]string {
	sql := map[SentContent]string{}
	for _, content := range []SentContent{SentWhole, SentIDs} {
		sql[content] = render(fmt.Sprintf("{{$whole := %t}}{{$content := %d}}", content == SentWhole, content) + logRows)
	}
	return sql
}

// MoveToLog is [OutboxLease.Delete] for a relay that keeps the sent log. broker names the one
// that has confirmed the rows.
//
// This takes two statements, and they share no transaction, so that a paused relay
// holds no lock. The copy comes first, so no row leaves the outbox without
// one. After a crash between them the rows are sent again, and the log shows both sends.
func (l OutboxLease) MoveToLog(ctx context.Context, rows []*OutboxRow, broker string, content SentContent) error {
	ids := make([]int64, len(rows))
	for i, row := range rows {
		ids[i] = row.ID
	}
	column, args := ownOrderingKeys(rows)
	statement := strings.Replace(l.table.leaseSQL.log[content], "ORDERING_KEY", column, 1)
	if _, err := l.table.changeRows(ctx, statement, ids, append(args, []byte(broker), l.token)...); err != nil {
		return err
	}
	return l.Delete(ctx, ids)
}

// ownOrderingKeys returns an expression for the ordering key that each row had before it
// was set aside. A person who erases a key's messages names that one.
func ownOrderingKeys(rows []*OutboxRow) (expression string, args []any) {
	var cases strings.Builder
	for _, row := range rows {
		if !row.IsAside() {
			continue
		}
		msg, _ := row.Message() // it has been sent, so it decodes
		key := msg.Metadata[oncemill.MetadataKey]
		fmt.Fprintf(&cases, " WHEN %d THEN ?", row.ID)
		args = append(args, []byte(key[:min(len(key), oncemill.MaxKeyBytes)]))
	}
	if len(args) == 0 {
		return "msg_key", nil
	}
	return "CASE id" + cases.String() + " ELSE msg_key END", args
}
