package tables

import "context"

// tracedSentRows has the columns of [tracedOutboxRows]. Its readers order by id + 0,
// because with ORDER BY id the planner might walk the primary key.
const tracedSentRows = `
	SELECT id, biz_type, biz_id, message_id, topic, msg_key, substr(metadata, 1, 65536), COALESCE(parent, 0), written_at,
	       'sent', broker, 0, substr(topic, 1, 0), 0, sent_at
	FROM {{table}} `

// Trace returns the first sends of a bizId, up to limit.
func (t *Sent) Trace(ctx context.Context, bizID string, limit int) ([]OutboxTrace, error) {
	return readOutboxTrace(ctx, t.db, t.render(tracedSentRows+`WHERE biz_id = ? ORDER BY id + 0 LIMIT ?`), []byte(bizID), limit)
}

// Outputs is [Outbox.Outputs] for messages that have been sent.
func (t *Sent) Outputs(ctx context.Context, parents []int64, limit int) ([]OutboxTrace, error) {
	return readOutboxTrace(ctx, t.db, withSortedIDs(t.render(tracedSentRows+`WHERE parent IN (...) ORDER BY id + 0 LIMIT ?`), parents), limit)
}
