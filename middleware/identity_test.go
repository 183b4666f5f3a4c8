package middleware_test

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/components/cqrs"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/internal/wire"
	"github.com/oncemill/oncemill/middleware"
)

// sending is a message with a new UUID. headers are names and values in turn.
func sending(payload string, headers ...string) *message.Message {
	msg := message.NewMessage(watermill.NewUUID(), []byte(payload))
	for i := 0; i < len(headers); i += 2 {
		msg.Metadata.Set(headers[i], headers[i+1])
	}
	return msg
}

func sqliteRig(t *testing.T, cfg middleware.Config) *rig {
	t.Helper()
	return newRig(t, testdb.New(t, testdb.SQLite), cfg)
}

func (r *rig) servePayloads() *feed {
	return r.serve(func(msg *message.Message) error { return r.Effect(msg.Context(), string(msg.Payload)) })
}

// verdict delivers msg, and returns the first event that says what became of it.
func (r *rig) verdict(f *feed, msg *message.Message) oncemill.Event {
	r.t.Helper()
	r.mu.Lock()
	r.events = nil
	r.mu.Unlock()
	f.mustAck(r.t, msg)
	for _, kind := range []oncemill.EventKind{
		oncemill.EventApplied, oncemill.EventDuplicate, oncemill.EventCachedDuplicate, oncemill.EventMismatch, oncemill.EventParked,
	} {
		if events := r.seen(kind); len(events) > 0 {
			return events[0]
		}
	}
	require.FailNow(r.t, "the message was acked with no event")
	return oncemill.Event{}
}

func TestAnIDInThePayloadSurvivesTheOutbox(t *testing.T) {
	t.Parallel()
	type untagged struct{ BizID string }
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		r := newRig(t, db, middleware.Config{})
		f, upstream := newFeed(), newFeed()
		r.router.AddMiddleware(r.guard.Stack)
		r.router.AddConsumerHandler("deduct", topic, f, func(msg *message.Message) error { return r.Effect(msg.Context(), string(msg.Payload)) })
		r.router.AddHandler("emit", "upstream", upstream, topic, r.box, func(*message.Message) ([]*message.Message, error) {
			return []*message.Message{sending(`{"bizId":"output"}`)}, nil
		})
		r.start()
		bus := must(cqrs.NewEventBusWithConfig(r.box, cqrs.EventBusConfig{
			GeneratePublishTopic: func(cqrs.GenerateEventPublishTopicParams) (string, error) { return topic, nil },
			Marshaler:            cqrs.JSONMarshaler{},
		}))
		for i := range 2 {
			upstream.mustAck(t, order(fmt.Sprint("input-", i)))
			require.NoError(t, r.store.InTx(t.Context(), func(ctx context.Context) error {
				for _, msg := range []*message.Message{sending(`{"bizId":"X"}`), sending("by header", "BizID", "H", "BIZTYPE", "pay")} {
					msg.SetContext(ctx)
					require.NoError(t, r.box.Publish(topic, msg))
				}
				return bus.Publish(ctx, untagged{"event"})
			}))
			r.MustExec("INSERT INTO outbox_message (topic, message_id, biz_id, biz_type, msg_key, metadata, payload) VALUES (?,?,?,?,?,?,?)",
				[]byte(topic), []byte(watermill.NewUUID()), []byte{}, []byte{}, []byte{}, []byte("{}"), []byte(`{"bizId":"row"}`))
		}
		r.relayTo(func(_ string, msg *message.Message) error { <-f.send(msg); return nil })
		testdb.Await(t, "the outbox is empty", func() bool { return r.Count("outbox_message") == 0 })

		assert.Equal(t, testdb.Once(`{"bizId":"X"}`, `{"BizID":"event"}`, `{"bizId":"output"}`, `{"bizId":"row"}`, "by header"), r.Ledger())
		assert.Equal(t, 1, r.Count("idempotent_record WHERE biz_id = ? AND biz_type = ?", []byte("H"), []byte("pay")))
		assert.Empty(t, r.deadLetters())
	})
}

func TestNamesMatchInAnyCaseAndStoredKeysStay(t *testing.T) {
	t.Parallel()
	r := sqliteRig(t, middleware.Config{ID: middleware.FirstOf(middleware.FromHeader("BIZId"), middleware.DefaultID())})
	f := r.servePayloads()
	const at = "1798639853000"
	for _, c := range []struct {
		payload     string
		headers     []string
		id, bizType string
		executeTime int64
	}{
		{`{"BizID":"A"}`, nil, "A", topic, 0},
		{`{"BizId":"a"}`, nil, "a", topic, 0},
		{`{"bizId":null,"BizId":"beside a blank"}`, nil, "beside a blank", topic, 0},
		{`{"bizid":7,"BIZID":"7"}`, nil, "7", topic, 0},
		{``, []string{"BizID", "B", "BizType", "pay", "ExecuteTime", at}, "B", "pay", 1798639853000},
		{``, []string{"BizID", "C", "BizType", "other", "bizType", "exact"}, "C", "exact", 0},
		{``, []string{"BizId", `"D"`, "spring_json_header_types", `{"BizId":"java.util.UUID"}`}, "D", topic, 0},
		// The first release gave these the same keys.
		{`{"BizID":"other","bizId":"E"}`, nil, "E", topic, 0},
		{`{"bizId":"F"}`, []string{"BizID", "other"}, "F", topic, 0},
		{``, []string{"bizId", "G", "BizType", "pay", "ExecuteTime", at}, "G", topic, 0},
		{``, []string{"BIZId", "H", "BizType", "pay"}, "H", topic, 0},
	} {
		want := oncemill.Key{Consumer: "deduct", BizID: c.id, BizType: c.bizType, ExecuteTime: c.executeTime}
		for _, kind := range []oncemill.EventKind{oncemill.EventApplied, oncemill.EventDuplicate} {
			got := r.verdict(f, sending(c.payload, c.headers...))
			assert.Equal(t, want, got.Key)
			assert.Equal(t, kind, got.Kind, want)
		}
	}
}

func TestAMessageThatCannotBeKeyedIsKeptWithTheCause(t *testing.T) {
	t.Parallel()
	r := sqliteRig(t, middleware.Config{})
	f := r.servePayloads()
	noUUID := sending(`{"biz_id":"A"}`)
	noUUID.UUID = ""
	for cause, msg := range map[string]*message.Message{
		"nested over 10000 deep":        sending(`{"bizId":"A","x":` + strings.Repeat("[", 10_001) + strings.Repeat("]", 10_001) + "}"),
		"BizId appears more than once":  sending(`{"BizID":"A","BizId":"B"}`),
		`BizID is "1.5"`:                sending(`{"BizID":1.5}`),
		"bizId is spelled in several":   sending("", "BizID", "A", "BIZID", "B"),
		"bizType is spelled in several": sending("", "BizID", "A", "BizType", "a", "BIZTYPE", "b"),
		"is in seconds":                 sending("", "bizId", "A", "executeTime", "1798639853"),
		`FromJSON("biz_id")`:            noUUID,
		"cannot be read: bad gzip":      sending("\x1f\x8b", wire.MetadataUnreadable, "bad gzip"),
	} {
		got := r.verdict(f, msg)
		assert.Equal(t, oncemill.EventParked, got.Kind, cause)
		assert.ErrorContains(t, got.Err, cause)
	}
	require.Empty(t, r.Ledger())
	require.Len(t, r.deadLetters(), 8)
}

func TestAReplayOfAnUnreadableBodyRunsNoHandler(t *testing.T) {
	t.Parallel()
	r := sqliteRig(t, middleware.Config{})
	f := r.servePayloads()
	f.mustAck(t, sending("\x1f\x8b", "bizId", "A", wire.MetadataUnreadable, "bad gzip"))
	require.NoError(t, r.store.Replay(t.Context(), r.deadLetters()[0].ID))
	require.ErrorContains(t, r.verdict(f, <-r.relayed(1)).Err, "bad gzip")
	require.Empty(t, r.Ledger())
	require.Len(t, r.deadLetters(), 1)
}

func TestAnOverlookedIDIsNamedOncePerHandler(t *testing.T) {
	t.Parallel()
	const warning = "may have a business id"
	for want, build := range map[string]func() *message.Message{
		`FromJSON(\"biz_id\")`:          func() *message.Message { return sending(`{"biz_id":"A"}`) },
		`FromJSON(\"data\", \"bizId\")`: func() *message.Message { return sending(`{"data":{"bizId":"A"}}`) },
		"escaped JSON string":           func() *message.Message { return sending(`"{\"bizId\":\"A\"}"`) },
		"JSON array":                    func() *message.Message { return sending(`[{"bizId":"A"}]`) },
		"not UTF-8 JSON":                func() *message.Message { return sending("\xff\xfe{\x00\"\x00b\x00i\x00z\x00I\x00d\x00") },
		`FromHeader(\"x-biz-id\")`:      func() *message.Message { return sending("", "x-biz-id", "A") },
		`FromHeader(\"rocketmqKeys\")`:  func() *message.Message { return sending("", "rocketmqKeys", "A") },
		`FromJSON(\"bizId\")`: func() *message.Message { // as the first release's outbox stamps it
			msg := sending(`{"bizId":"A"}`, "bizType", topic)
			msg.Metadata.Set("bizId", msg.UUID)
			return msg
		},
	} {
		r := sqliteRig(t, middleware.Config{})
		f := r.serve(func(*message.Message) error { return nil })
		assert.True(t, r.verdict(f, sending(`{"sku":"tea","BizID":""}`, "id", "spring's")).TransportID)
		assert.False(t, r.verdict(f, sending(`{"biz_id":"A"}`, "bizId", "A")).TransportID)
		assert.NotContains(t, r.logged(), warning)

		for range 2 {
			got := r.verdict(f, build())
			assert.Equal(t, oncemill.EventApplied, got.Kind, "a guess must merge nothing")
			assert.True(t, got.TransportID, want)
		}
		assert.Equal(t, 1, strings.Count(r.logged(), warning), want)
		assert.Contains(t, r.logged(), want)
	}
}

func TestTheEventTypeIsContent(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		for _, cfg := range []middleware.Config{{}, {GroupSize: 8, Cache: must(middleware.NewMemoryCache(64))}} {
			r := newRig(t, db, cfg)
			f := r.servePayloads()
			for _, header := range []string{
				wire.MetadataRocketMQTag, wire.MetadataAMQPRoutingKey, wire.MetadataAMQPType, "__TypeId__", "ce_type", "EventType", "name", "BizType",
			} {
				event := func(name string) oncemill.EventKind {
					return r.verdict(f, sending("{}", "bizId", fmt.Sprint(header, cfg.GroupSize), "bizType", "order", header, name, "traceparent", watermill.NewUUID())).Kind
				}
				assert.Equal(t, oncemill.EventApplied, event("PAID"), header)
				assert.Equal(t, oncemill.EventMismatch, event("REFUNDED"), header)
				assert.Equal(t, oncemill.EventMismatch, event(""), header)
				assert.Contains(t, []oncemill.EventKind{oncemill.EventDuplicate, oncemill.EventCachedDuplicate}, event("PAID"), header)
			}
		}
	})
}

// releaseApplied writes a record as the first release does, with no event type in its fingerprint.
func (r *rig) releaseApplied(bizID, messageID, payload string, offset int64) {
	sum := sha256.Sum256([]byte(payload))
	r.MustExec("INSERT INTO idempotent_record (consumer, biz_type, biz_id, execute_time, message_id, topic, msg_partition, msg_offset, fingerprint, token)"+
		" VALUES (?,?,?,0,?,?,?,?,?,1)", []byte("deduct"), []byte(topic), []byte(bizID), []byte(messageID), []byte(topic), []byte("3"), offset, sum[:16])
}

func TestARecordOfTheFirstReleaseSkipsItsRepeatsAndHidesNoRefund(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		r := newRig(t, db, middleware.Config{Cache: must(middleware.NewMemoryCache(64))})
		var offset int64
		r.router.AddMiddleware(func(h message.HandlerFunc) message.HandlerFunc {
			return func(msg *message.Message) ([]*message.Message, error) {
				msg.SetContext(oncemill.WithDelivery(msg.Context(), oncemill.Delivery{Topic: topic, Partition: "3", Offset: offset}))
				return h(msg)
			}
		})
		f := r.servePayloads()
		r.releaseApplied("A", "uuid", "{}", -1)
		r.releaseApplied("B", "", "{}", 7)
		for i, c := range []struct {
			bizID, uuid, payload, tag string
			offset                    int64
			want                      oncemill.EventKind
		}{
			{"A", "uuid", "{}", "PAID", -1, oncemill.EventDuplicate},
			{"A", "uuid", "{ }", "PAID", -1, oncemill.EventMismatch},
			{"A", "new", "{}", "REFUNDED", -1, oncemill.EventMismatch},
			{"A", "new", "{}", "PAID", -1, oncemill.EventMismatch}, // nothing tells it from the refund, with or without a cache
			{"A", "new", "{}", "", -1, oncemill.EventDuplicate},
			{"A", "new", "{}", "REFUNDED", -1, oncemill.EventMismatch},
			{"B", "", "{}", "PAID", 7, oncemill.EventDuplicate},
			{"B", "", "{}", "REFUNDED", 8, oncemill.EventMismatch},
		} {
			msg := sending(c.payload, "bizId", c.bizID, wire.MetadataRocketMQTag, c.tag)
			msg.UUID, offset = c.uuid, c.offset
			assert.Equal(t, c.want, r.verdict(f, msg).Kind, "case %d", i)
		}
		assert.Empty(t, r.Ledger())
	})
}

func TestOnlyTheChosenPartIsCompared(t *testing.T) {
	t.Parallel()
	r := sqliteRig(t, middleware.Config{MaxAttempts: 1, Compare: func(msg *message.Message) ([]byte, error) {
		var payment struct{ Amount *json.RawMessage }
		if err := json.Unmarshal(msg.Payload, &payment); err != nil {
			return nil, err
		}
		return *payment.Amount, nil
	}})
	f := r.servePayloads()
	r.releaseApplied("old", "uuid", `{"amount":5,"sentAt":1}`, -1)
	for i, c := range []struct {
		bizID, payload, tag string
		want                oncemill.EventKind
	}{
		{"A", `{"amount":5,"sentAt":1}`, "PAID", oncemill.EventApplied},
		{"A", `{"amount":5,"sentAt":2}`, "PAID", oncemill.EventDuplicate},
		{"A", `{"amount":6,"sentAt":1}`, "PAID", oncemill.EventMismatch},
		{"A", `{"amount":5,"sentAt":1}`, "REFUNDED", oncemill.EventMismatch},
		{"old", `{"amount":5,"sentAt":1}`, "", oncemill.EventDuplicate},
		{"B", `an error`, "", oncemill.EventParked},
		{"C", `{"a panic":1}`, "", oncemill.EventParked},
	} {
		assert.Equal(t, c.want, r.verdict(f, sending(c.payload, "bizId", c.bizID, wire.MetadataRocketMQTag, c.tag)).Kind, "case %d", i)
	}
}

func TestAPlainHandlerWithABatchHandlersNameIsGuarded(t *testing.T) {
	t.Parallel()
	r := sqliteRig(t, middleware.Config{})
	batches, plain := newFeed(), newFeed()
	second := must(message.NewRouter(message.RouterConfig{}, nil))
	r.router.AddMiddleware(r.guard.Stack)
	second.AddMiddleware(r.guard.Stack)
	r.guard.AddBatchHandler(r.router, "h", topic, batches, func(_ context.Context, msgs []*message.Message) error {
		assert.Equal(t, "middleware_test.feed", message.SubscriberNameFromCtx(msgs[0].Context()))
		return r.effect(msgs[0])
	})
	runs := 0
	second.AddConsumerHandler("h", topic, plain, func(*message.Message) error { runs++; return nil })
	r.start()
	r.background(second.Run)
	<-second.Running()

	for range 2 {
		plain.mustAck(t, order("A"))
		batches.mustAck(t, order("B"))
	}
	require.Equal(t, 1, runs)
	require.Equal(t, testdb.Once("B"), r.Ledger())
}

func TestATimeInAnotherCaseStillDelays(t *testing.T) {
	t.Parallel()
	r := sqliteRig(t, middleware.Config{})
	require.NoError(t, r.store.InTx(t.Context(), func(ctx context.Context) error {
		task := sending("", "bizId", "A", "ExecuteTime", fmt.Sprint(time.Now().Add(time.Hour).UnixMilli()))
		task.SetContext(ctx)
		return r.box.Publish(topic, task)
	}))
	require.Equal(t, 1, r.Count("outbox_message WHERE is_delayed = 1"))
}

func TestAHandlersFanOutUnderOneIDIsAppliedWholeAndOnce(t *testing.T) {
	t.Parallel()
	r := sqliteRig(t, middleware.Config{})
	const tea, pot = `{"bizId":"X","sku":"tea"}`, `{"bizId":"X","sku":"pot"}`
	upstream := newFeed()
	r.router.AddHandler("split", "upstream", upstream, topic, r.box, func(*message.Message) ([]*message.Message, error) {
		return []*message.Message{sending(tea), sending(tea), sending(pot)}, nil
	}).AddMiddleware(r.guard.Stack)
	f := r.servePayloads()
	upstream.mustAck(t, order("one"), order("another"))
	sent := r.relayed(6)
	for range 6 {
		msg := <-sent
		assert.Equal(t, "X", msg.Metadata[oncemill.MetadataKey])
		f.mustAck(t, msg)
	}
	assert.Equal(t, map[string]int{tea: 2, pot: 1}, r.Ledger())
	assert.Empty(t, r.deadLetters())
}
