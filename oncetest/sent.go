package oncetest

import (
	"context"
	"slices"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/outboxdb"
)

// Sent returns the committed messages that the outbox holds for a topic, delayed
// ones too, in the order of their writing and as a relay would publish them.
func (k *Kit) Sent(topic string) []*message.Message {
	k.tb.Helper()
	var msgs []*message.Message
	for _, row := range k.outboxRows() {
		if row.Topic == topic {
			msg, err := row.Message()
			k.must(err, "read the outbox")
			msgs = append(msgs, msg)
		}
	}
	return msgs
}

// RequireSent fails the test unless the outbox holds exactly these payloads for
// a topic, in this order. With none, it must hold nothing for the topic.
func (k *Kit) RequireSent(topic string, payloads ...string) {
	k.tb.Helper()
	var held []string
	others := map[string]int{}
	for _, row := range k.outboxRows() {
		if row.Topic == topic {
			held = append(held, string(row.Payload))
		} else {
			others[row.Topic]++
		}
	}
	if !slices.Equal(held, payloads) {
		k.tb.Fatalf("oncetest: the outbox has other messages for the topic %q\nwant: %.500q\nhave: %.500q\nfor other topics: %v",
			topic, payloads, held, others)
	}
}

func (k *Kit) outboxRows() []outboxdb.Row {
	k.tb.Helper()
	e := engine.Of(k.store)
	var rows []outboxdb.Row
	k.must(e.Query(context.Background(), e.Pool(), func(scan dbconn.Scan) error {
		var r outboxdb.Row
		err := scan(dbconn.Text(&r.Topic), dbconn.Text(&r.MessageID), dbconn.Text(&r.BizID), dbconn.Text(&r.BizType),
			dbconn.Text(&r.Key), &r.Metadata, &r.Payload)
		rows = append(rows, r)
		return err
	}, "SELECT topic, message_id, biz_id, biz_type, msg_key, metadata, payload FROM "+e.Layout().Outbox()+" ORDER BY id"), "read the outbox")
	return rows
}
