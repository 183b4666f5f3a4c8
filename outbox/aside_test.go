package outbox_test

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/wire"
	"github.com/oncemill/oncemill/outbox"
)

// withoutAudit is a broker on which the topic "audit" has no group until declared is set.
func withoutAudit(declared *atomic.Bool) *sink {
	return &sink{fault: func(topic string, _ *message.Message) error {
		if topic == "audit" && !declared.Load() {
			return fmt.Errorf("%w: %w", oncemill.ErrUnavailable, wire.ErrNoGroup)
		}
		return nil
	}}
}

func TestATopicWithNoGroupHoldsUpNoOtherAndKeepsItsOrder(t *testing.T) {
	eachRig(t, func(t *testing.T, r rig) {
		var declared atomic.Bool
		broker := withoutAudit(&declared)
		emit := func(step string) {
			r.add("audit", keyed("audit-"+step, "k"))
			r.add("created", keyed("created-"+step, "k"))
		}
		emit("1")
		emit("2")
		stop := r.relay(broker, outbox.RelayConfig{})
		broker.await(t, 2)
		emit("3")
		broker.await(t, 3)
		stop()

		// A relay that never saw the refusal finds a new row due, and the old ones not.
		r.change("UPDATE outbox_message SET state = 2")
		declared.Store(true)
		emit("4")
		r.relay(broker, outbox.RelayConfig{MaxBackoff: time.Millisecond})
		broker.await(t, 4)
		for _, row := range r.parked() {
			require.NoError(t, r.box.Retry(t.Context(), row.ID))
		}
		r.awaitEmpty()

		assert.Equal(t, strings.Fields("created-1 created-2 created-3 created-4 audit-1 audit-2 audit-3 audit-4"), broker.ids())
		for _, msg := range broker.firsts() {
			assert.Equal(t, "k", msg.Metadata.Get("key"))
		}
	})
}

func TestARowSetAsideKeepsTheKeyOfItsColumn(t *testing.T) {
	eachRig(t, func(t *testing.T, r rig) {
		r.add("audit", keyed("keyed", "k"), keyed("keyless", "none"))
		r.change("UPDATE outbox_message SET metadata = ?", []byte("{}"))
		r.change("UPDATE outbox_message SET msg_key = ? WHERE msg_key = ?", []byte{}, []byte("none"))
		var declared atomic.Bool
		broker := withoutAudit(&declared)
		r.relay(broker, outbox.RelayConfig{})
		r.awaitRows("length(msg_key) > 1", 2)
		declared.Store(true)
		broker.await(t, 2)

		keys := map[string]string{}
		for _, msg := range broker.firsts() {
			keys[msg.UUID] = msg.Metadata.Get("key")
		}
		assert.Equal(t, map[string]string{"keyed": "k", "keyless": ""}, keys)
	})
}

func (r rig) change(statement string, args ...any) {
	r.t.Helper()
	_, err := r.Exec(r.SQL(statement), args...)
	require.NoError(r.t, err)
}
