package javainterop_test

import (
	"bytes"
	"context"
	"log/slog"
	"testing"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/testkit/adaptertest"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
	"github.com/oncemill/oncemill/middleware"
	"github.com/oncemill/oncemill/store"
)

// templated is an id that a Spring template sends in one mode of SpringPeer.java.
func templated(mode, id string, h headers) note {
	return note{Spring: "template:" + mode, Body: id, Headers: h}
}

// judged has Java send the notes, and passes each through a guard in turn. It returns
// the guard's first word on each, and its log. With apart, each has its own consumer.
func (r *rig) judged(t *testing.T, apart bool, notes ...note) ([]oncemill.Event, string) {
	t.Helper()
	r.javaSends(t, notes...)
	var log bytes.Buffer
	var events, verdicts []oncemill.Event
	st := r.db.Store(store.Config{Logger: slog.New(slog.NewTextHandler(&log, nil)), Observer: func(_ context.Context, e oncemill.Event) {
		if e.Message != nil && e.Kind != oncemill.EventHandled {
			events = append(events, e)
		}
	}})
	msgs, err := r.broker.Subscriber(r.group).Subscribe(t.Context(), r.topic)
	require.NoError(t, err)
	for range notes {
		name := consumer
		if apart {
			name = watermill.NewUUID()
		}
		guard, err := middleware.NewGuard(st, middleware.Config{Consumers: map[string]string{"": name}})
		require.NoError(t, err)
		msg := adaptertest.Await(t, msgs, "a message from Spring")
		_, err = guard.Stack(func(*message.Message) ([]*message.Message, error) { return nil, nil })(msg)
		require.NoError(t, err)
		msg.Ack()
		verdicts, events = append(verdicts, events[0]), nil
	}
	return verdicts, log.String()
}

func TestSpringsTemplatesMergeNoTwoOperations(t *testing.T) {
	t.Parallel()
	for _, service := range []testenv.Service{testenv.Kafka, testenv.RabbitMQ} {
		t.Run(string(service), func(t *testing.T) {
			t.Parallel()
			notes := []note{
				templated("paid", "A", nil), templated("paid", "A", nil),
				templated("refunded", "A", nil), // only __TypeId__ differs
				templated("map", "B", headers{"BizID": 7}), templated("map", "B", headers{"bizId": "7"}),
			}
			want := []string{"applied A", "duplicate A", "mismatch A", "applied 7", "duplicate 7"}
			if service == testenv.Kafka {
				notes = append(notes,
					templated("twoHeaders", "C", nil), templated("twoHeaders", "D", nil), templated("twoHeaders", "C", nil),
					templated("binaryLong", "254", nil), templated("binaryLong", "255", nil), templated("binaryLong", "255", nil))
				const zeros = "\x00\x00\x00\x00\x00\x00\x00"
				want = append(want, "applied C", "applied D", "duplicate C", "applied "+zeros+"\xfe", "applied "+zeros+"\xff", "duplicate "+zeros+"\xff")
			}
			verdicts, _ := newRig(t, service).judged(t, false, notes...)
			var got []string
			for _, e := range verdicts {
				got = append(got, string(e.Kind)+" "+e.Key.BizID)
			}
			assert.Equal(t, want, got)
		})
	}
}

// A Kafka record has no transport id to fall back on.
func TestAnIDThatSpringKafkaHidesIsNamedInTheDeadLetter(t *testing.T) {
	t.Parallel()
	verdicts, _ := newRig(t, testenv.Kafka).judged(t, false, templated("text", "A", nil), templated("envelope", "A", nil))
	assert.ErrorContains(t, verdicts[0].Err, "escaped JSON string")
	assert.ErrorContains(t, verdicts[1].Err, `FromJSON("data", "bizId")`)
}

func TestAnIDThatSpringAMQPHidesIsNamedInAWarning(t *testing.T) {
	t.Parallel()
	verdicts, log := newRig(t, testenv.RabbitMQ).judged(t, true,
		templated("text", "A", nil), templated("envelope", "A", nil), templated("serialized", "A", nil), templated("utf16", "A", nil))
	for i, field := range []string{"escaped JSON string", "data.bizId", "not UTF-8 JSON", "not UTF-8 JSON"} {
		assert.Equal(t, oncemill.EventApplied, verdicts[i].Kind)
		assert.True(t, verdicts[i].TransportID)
		assert.Regexp(t, "consumer="+verdicts[i].Key.Consumer+" field=.*"+field, log)
	}
}
