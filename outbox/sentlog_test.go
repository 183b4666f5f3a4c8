package outbox_test

import (
	"bytes"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/outbox"
)

func (r rig) send(log outbox.SentLog, msgs ...*message.Message) {
	r.t.Helper()
	r.add("orders", msgs...)
	stop := r.relay(&sink{}, outbox.RelayConfig{Log: log})
	r.awaitEmpty()
	testdb.Await(r.t, "the log has begun", func() bool {
		from := r.completeFrom()
		return !from.IsZero() && (!log.Off || from.After(time.Now()))
	})
	stop()
}

func (r rig) completeFrom() time.Time {
	from, err := engine.Of(r.st).Tables().Sent.CompleteFrom(r.t.Context())
	require.NoError(r.t, err)
	return from
}

func TestTheLogKeepsWhatItIsToldTo(t *testing.T) {
	eachRig(t, func(t *testing.T, r rig) {
		r.send(outbox.SentLog{}, keyed("whole", "k"))
		r.send(outbox.SentLog{OnlyIDs: true}, keyed("ids", "k"))
		assert.WithinRange(t, r.completeFrom(), time.Now().Add(-time.Hour), time.Now())
		r.send(outbox.SentLog{Off: true}, keyed("off", "k"))

		const logged = "outbox_sent WHERE biz_id = ? AND payload = ? AND content = ? AND msg_key = ? AND broker = ? AND sent_at >= written_at"
		assert.Equal(t, 1, r.Count(logged, []byte("whole"), []byte("whole"), 0, []byte("k"), []byte("default")))
		assert.Equal(t, 1, r.Count(strings.Replace(logged, "payload = ?", "length(payload) = 0", 1), []byte("ids"), 1, []byte("k"), []byte("default")))
		assert.Equal(t, 2, r.Count("outbox_sent"))
	})
}

func TestTheLogHasTheOwnKeyOfARowThatWasSetAside(t *testing.T) {
	eachRig(t, func(t *testing.T, r rig) {
		var declared atomic.Bool
		r.add("audit", keyed("1", "a"), keyed("2", "b"))
		r.relay(withoutAudit(&declared), outbox.RelayConfig{})
		r.awaitRows("length(msg_key) > 1", 2)
		declared.Store(true)
		r.awaitEmpty()
		assert.Equal(t, 2, r.Count("outbox_sent WHERE msg_key IN (?, ?)", []byte("a"), []byte("b")))
	})
}

// Another program may leave any of these empty.
func TestARowOfEmptyColumnsIsLogged(t *testing.T) {
	eachRig(t, func(t *testing.T, r rig) {
		for _, log := range []outbox.SentLog{{}, {OnlyIDs: true}} {
			none := []byte{}
			r.change("INSERT INTO outbox_message (topic, message_id, biz_id, biz_type, msg_key, metadata, payload) VALUES (?,?,?,?,?,?,?)",
				none, none, none, none, none, none, none)
			r.send(log, keyed("beside it", "k"))
		}
		assert.Equal(t, 4, r.Count("outbox_sent"))
	}, testdb.SQLite, testdb.Postgres)
}

func TestATopicOrIDTooLongToIndexStopsNothing(t *testing.T) {
	eachRig(t, func(t *testing.T, r rig) {
		var long []byte // and too varied to compress
		for i := range 900 {
			long = fmt.Appendf(long, "%x", uint32(i)*2654435761)
		}
		r.MustExec("DROP INDEX outbox_message_timer")
		r.add("orders", keyed("1", "a"), keyed("2", "b"))
		r.change("UPDATE outbox_message SET topic = ?, biz_id = ? WHERE msg_key = ?", long, long, []byte("a"))
		r.send(outbox.SentLog{})
		assert.Equal(t, 2, r.Count("outbox_sent"))
	}, testdb.Postgres)
}

func TestTheLogIsTrimmedByAgeAndBySize(t *testing.T) {
	eachRig(t, func(t *testing.T, r rig) {
		sendHundred := func() {
			var msgs []*message.Message
			for i := range 100 {
				msgs = append(msgs, message.NewMessage(fmt.Sprint(i), bytes.Repeat([]byte("x"), 10_000)))
			}
			r.send(outbox.SentLog{}, msgs...)
			r.change("UPDATE outbox_sent SET sent_at = sent_at - 60000 WHERE id > 0")
		}
		trim := func(age time.Duration, maxBytes int64) int {
			errs := make(chan error)
			for range 3 { // as several relays do
				go func() { errs <- engine.Of(r.st).Tables().Sent.Trim(t.Context(), age, maxBytes) }()
			}
			for range 3 {
				require.NoError(t, <-errs)
			}
			return r.Count("outbox_sent")
		}
		sendHundred()
		r.change("UPDATE outbox_sent_total SET complete_from = 1 WHERE log = 1")
		assert.Equal(t, 100, trim(time.Hour, 1<<30))
		assert.EqualValues(t, 1, r.completeFrom().UnixMilli())
		assert.InDelta(t, 48, trim(time.Hour, 500_000), 1)
		assert.WithinRange(t, r.completeFrom(), time.Now().Add(-time.Hour), time.Now().Add(-time.Minute))

		// A person empties the table. Its size must be forgotten, or new rows would go in place of the old.
		r.MustExec(map[bool]string{true: "DELETE FROM", false: "TRUNCATE"}[r.Kind == testdb.SQLite] + " outbox_sent")
		assert.Zero(t, trim(time.Hour, 1<<30))
		sendHundred()
		assert.Equal(t, 100, trim(time.Hour, 1_100_000))

		r.relay(&sink{}, outbox.RelayConfig{Log: outbox.SentLog{Age: time.Second}})
		testdb.Await(t, "the relay has trimmed the log", func() bool { return r.Count("outbox_sent") == 0 })
	})
}
