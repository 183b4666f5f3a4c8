package tables

import (
	"context"
	"time"

	"github.com/oncemill/oncemill/internal/database"
	"github.com/oncemill/oncemill/internal/database/dbconn"
)

// Sent is the sent log, in the outbox_sent table. It has a row for each time that a relay
// recorded a broker's confirm, so a message that was sent again has several.
// [OutboxLease.MoveToLog] adds the rows, and sent_trim.go removes them.
type Sent struct {
	db     *database.DB
	render func(text string) string

	completeFrom string
	trimSQL      sentTrimSQL
}

// SentContent says how much of a message its row has.
type SentContent int64

// The values are stored.
const (
	// SentWhole has the metadata and the payload, and can be sent again.
	SentWhole SentContent = iota
	// SentIDs has the metadata, which holds a part of the key, and an empty payload.
	SentIDs
	// SentErased had its payload removed by a person.
	SentErased
)

func newSent(db *database.DB) *Sent {
	t := &Sent{db: db, render: renderer(db, db.Layout().Sent())}
	t.completeFrom = t.render(`SELECT complete_from FROM {{.SentTotal}}`)
	t.trimSQL = newSentTrimSQL(t.render)
	return t
}

// CompleteFrom returns the time since which the log has every message that was sent. It is
// zero if no relay has ever run, and in the future while a relay has the log switched off.
func (t *Sent) CompleteFrom(ctx context.Context) (from time.Time, err error) {
	err = t.db.Query(ctx, t.db.Pool(), func(scan dbconn.Scan) error {
		var ms int64
		err := scan(&ms)
		from = time.UnixMilli(ms).UTC()
		return err
	}, t.completeFrom)
	return from, err
}
