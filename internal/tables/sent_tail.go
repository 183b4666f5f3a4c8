package tables

import (
	"context"
	"slices"
	"time"
)

// Tail returns the last limit rows of a topic that were sent by a time, in the order of sending.
func (t *Sent) Tail(ctx context.Context, topic string, to time.Time, limit int) (rows []*LoggedRow, err error) {
	err = t.db.Query(ctx, t.db.Pool(), eachLogged(func(l *LoggedRow) { rows = append(rows, l) }), withLimit(t.render(selectLogged+`
		{{useIndex "_topic"}} WHERE topic = ? AND sent_at <= ? ORDER BY sent_at DESC, id DESC LIMIT ...`), limit), []byte(topic), to.UnixMilli())
	slices.Reverse(rows)
	return rows, err
}
