package outbox_test

import (
	"bytes"
	"context"
	"database/sql"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/components/delay"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/outbox"
	"github.com/oncemill/oncemill/store"
)

func with(msg *message.Message, name, value string) *message.Message {
	msg.Metadata.Set(name, value)
	return msg
}

func TestMessagesArriveExact(t *testing.T) {
	eachRig(t, func(t *testing.T, r rig) {
		payloads := [][]byte{nil, []byte(`{"b":  1e3, "a": "\u0041"}`), {0, 0xff, '\'', '\\', '?'}, bytes.Repeat([]byte{0xfe, 0, '\'', 1}, 250_000)}
		var sent []*message.Message
		for i, payload := range payloads {
			msg := message.NewMessage(fmt.Sprint("id\x00🫖", i), payload)
			msg.Metadata = message.Metadata{"key": "k\xff", "empty": "", "<&>": "\x00\n"}
			sent = append(sent, with(msg, "raw"+strings.Repeat("\xff", i%2), string(payload[:min(len(payload), 5)])))
		}
		r.add("a.b'c", sent...)
		out := &sink{}
		r.relay(out, outbox.RelayConfig{})
		r.awaitEmpty()
		require.Len(t, out.firsts(), len(sent))
		for i, got := range out.firsts() {
			want := with(with(sent[i].Copy(), "bizId", sent[i].UUID), "bizType", "a.b'c")
			assert.True(t, want.Equals(got), "message %d came as %q", i, got.Metadata)
		}
	})
}

func TestStampDefaults(t *testing.T) {
	t.Parallel()
	out := &sink{}
	pub, err := outbox.Stamp(out)
	require.NoError(t, err)
	noID := &message.Message{}
	given := with(with(keyed("2", "k"), "bizId", "A-1"), "bizType", "pay")
	require.NoError(t, pub.Publish("orders", message.NewMessage("1", nil), given, with(message.NewMessage("3", nil), "name", "OrderPaid"), noID))
	require.NoError(t, pub.Publish("audit", noID))

	first, second := out.got[3].UUID, out.got[4].UUID
	require.NotEqual(t, first, second)
	for i, want := range [][3]string{
		{"1", "orders", "1"}, {"A-1", "pay", "k"}, {"3", "OrderPaid", "3"}, {first, "orders", first}, {second, "audit", second},
	} {
		md := out.got[i].Metadata
		assert.Equal(t, want, [3]string{md["bizId"], md["bizType"], md["key"]})
	}
}

func TestRefusalsLeaveTheTransactionUsable(t *testing.T) {
	eachRig(t, func(t *testing.T, r rig) {
		tx := r.open("t", keyed("kept", "k"))
		long := strings.Repeat("x", 256)
		for want, bad := range map[string]*message.Message{
			"payload is 1000001 bytes": message.NewMessage("1", make([]byte, 1_000_001)),
			"the metadata is":          with(keyed("1", "k"), "note", strings.Repeat("x", 30_000)),
			"bizId is 256":             with(keyed("1", "k"), "bizId", long),
			"bizType":                  with(keyed("1", "k"), "bizType", long[:129]),
			"key is 256":               keyed("1", long),
			"UUID is 256":              keyed(long, "k"),
			"Unix milliseconds":        with(keyed("1", "k"), "executeTime", "2026-01-01"),
			"bad delay":                with(keyed("1", "k"), delay.DelayedUntilKey, "tomorrow"),
			"is nil":                   nil,
		} {
			err := r.box.Publisher(tx).Publish("t", keyed("neighbour", "k"), bad)
			require.ErrorContains(t, err, want)
			assert.True(t, oncemill.IsPermanent(err), want)
		}
		require.ErrorContains(t, r.box.Publisher(tx).Publish("", keyed("1", "k")), "topic is empty")
		require.NoError(t, tx.Commit())
		assert.Equal(t, 1, r.Count("outbox_message"))

		small, err := outbox.New(r.st, outbox.Config{MaxPayloadBytes: 1})
		require.NoError(t, err)
		require.ErrorIs(t, small.Publisher(tx).Publish("t", keyed("12", "k")), oncemill.ErrTooLarge)
	})
}

// deadlineTx notes how long each statement was given.
type deadlineTx struct {
	*sql.Tx

	deadline time.Time
}

func (d *deadlineTx) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	d.deadline, _ = ctx.Deadline()
	return d.Tx.ExecContext(ctx, query, args...)
}

// The deadline of BeginTx does not end a statement that waits for a frozen server.
func TestPublishInTheCallersTransactionHasADeadline(t *testing.T) {
	eachRig(t, func(t *testing.T, r rig) {
		begun, err := r.BeginTx(t.Context(), nil)
		require.NoError(t, err)
		defer begun.Rollback()
		tx, msg := &deadlineTx{Tx: begun}, keyed("1", "k")
		require.NoError(t, r.box.Publisher(tx).Publish("t", msg))
		assert.NotZero(t, tx.deadline)

		own := time.Now().Add(time.Hour)
		ctx, cancel := context.WithDeadline(t.Context(), own)
		defer cancel()
		msg.SetContext(ctx)
		require.NoError(t, r.box.Publisher(tx).Publish("t", msg))
		assert.Equal(t, own, tx.deadline)
	})
}

func TestPublishUsesTheContextsTransaction(t *testing.T) {
	eachRig(t, func(t *testing.T, r rig) {
		require.ErrorIs(t, r.box.Publish("t", keyed("1", "k")), store.ErrNoTx)
		var ids [][]string
		out := &sink{}
		stamped, err := outbox.Stamp(out)
		require.NoError(t, err)
		for run, outcome := range []error{assert.AnError, nil} {
			_, err := r.st.Once(t.Context(), oncemill.Key{Consumer: "c", BizID: "A-1"}, func(ctx context.Context) error {
				for _, pub := range []message.Publisher{stamped, stamped, r.box} {
					require.NoError(t, pub.Publish("t", message.NewMessageWithContext(ctx, "", nil)))
				}
				ids = append(ids, []string{out.got[2*run].Metadata["bizId"], out.got[2*run+1].Metadata["bizId"]})
				return outcome
			})
			require.ErrorIs(t, err, outcome)
			assert.Equal(t, run, r.Count("outbox_message"))
		}
		assert.Equal(t, ids[0], ids[1], "an output has the same id in every run")
		assert.NotEqual(t, ids[0][0], ids[0][1])
	})
}

func TestDelayedMessagesWaitAndHoldUpNothing(t *testing.T) {
	eachRig(t, func(t *testing.T, r rig) {
		in30, in60 := with(keyed("30", "k"), "bizId", "A-1"), with(keyed("60", "k"), "bizId", "A-1")
		delay.Message(in30, delay.For(30*time.Minute))
		in60.Metadata.Set("executeTime", strconv.FormatInt(time.Now().Add(time.Hour).UnixMilli(), 10))
		due := time.Now().Add(1500 * time.Millisecond).Truncate(time.Millisecond)
		r.add("t", in30, in60, with(keyed("90", "k"), delay.DelayedForKey, "90m"), keyed("now", "k"),
			with(keyed("soon", "k"), "executeTime", strconv.FormatInt(due.UnixMilli(), 10)))

		out := &sink{fault: func(_ string, msg *message.Message) error {
			assert.False(t, msg.UUID == "soon" && time.Now().Before(due), "it came early")
			return nil
		}}
		r.relay(out, outbox.RelayConfig{})
		r.awaitRows("1 = 1", 3)
		assert.Equal(t, []string{"now", "soon"}, out.ids())
		stats, err := r.box.Stats(t.Context())
		require.NoError(t, err)
		assert.Equal(t, outbox.Stats{Delayed: 3}, stats)

		r.MustExec("UPDATE outbox_message SET due_at = created_at")
		out.await(t, 5)
		times := map[string]bool{}
		for _, msg := range out.firsts() {
			times[msg.Metadata["executeTime"]] = true
		}
		assert.Len(t, times, 5, "each task has its own executeTime")
	})
}

// Watermill's header has whole seconds only.
func TestADelayIsNotCutToItsSecond(t *testing.T) {
	r := newRig(t, testdb.New(t, testdb.SQLite))
	due := time.Now().Add(time.Hour).Truncate(time.Second).Add(900 * time.Millisecond)
	msg := keyed("a", "k")
	delay.Message(msg, delay.Until(due))
	r.add("t", msg)
	var stored int64
	require.NoError(t, r.QueryRow("SELECT due_at FROM outbox_message").Scan(&stored))
	assert.WithinRange(t, time.UnixMilli(stored), due.Add(-time.Millisecond), due.Add(time.Second))
}

func TestRowsFromAnotherProgram(t *testing.T) {
	eachRig(t, func(t *testing.T, r rig) {
		for id, metadata := range map[string]string{"good": `{"source": "java"}`, "bad": `{"n": 1}`} {
			r.MustExec("INSERT INTO outbox_message (topic, message_id, biz_id, biz_type, msg_key, metadata, payload) VALUES (?,?,?,?,?,?,?)",
				[]byte("t"), []byte(id), []byte("A-1"), []byte("pay"), []byte(id), []byte(metadata), []byte("{}"))
		}
		out := &sink{}
		r.relay(out, outbox.RelayConfig{Concurrency: 1})
		out.await(t, 1)
		assert.Equal(t, message.Metadata{"source": "java", "bizId": "A-1", "bizType": "pay", "key": "good"}, out.firsts()[0].Metadata)
		r.awaitRows("state = 2", 1)
		assert.Contains(t, r.parked()[0].Error, "not a JSON object of strings")
	})
}

func TestBadConfigNamesItsField(t *testing.T) {
	t.Parallel()
	r := newRig(t, testdb.New(t, testdb.SQLite))
	for want, cfg := range map[string]outbox.RelayConfig{"BatchSize": {BatchSize: 10_001}, "Lease": {Lease: 5}, "Concurrency": {Concurrency: -1}} {
		_, err := outbox.NewRelay(r.box, &sink{}, cfg)
		require.ErrorContains(t, err, want)
	}
	_, err := outbox.NewRelay(r.box, r.box, outbox.RelayConfig{})
	require.ErrorContains(t, err, "broker's publisher")
	_, err = outbox.New(r.st, outbox.Config{MaxPayloadBytes: -1})
	require.ErrorContains(t, err, "MaxPayloadBytes")
}

func TestAReusedMessageWithNoIDIsANewOperationEachTime(t *testing.T) {
	r := newRig(t, testdb.New(t, testdb.SQLite))
	msg := message.NewMessage("", nil)
	r.add("t", msg)
	r.add("t", msg)
	assert.Equal(t, 2, r.Count("(SELECT DISTINCT biz_id FROM outbox_message) AS ids"))
	assert.Empty(t, msg.UUID)
}
