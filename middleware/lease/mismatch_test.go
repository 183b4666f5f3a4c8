package lease_test

import (
	"bytes"
	"context"
	"encoding/hex"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/internal/wire"
	"github.com/oncemill/oncemill/middleware/lease"
	"github.com/oncemill/oncemill/outbox"
	"github.com/oncemill/oncemill/store"
)

// sender is a leased handler that notes the payloads it ran for.
type sender struct {
	t      *testing.T
	handle message.HandlerFunc
	sent   []string
}

func newSender(t *testing.T, b lease.Backend, cfg lease.Config) *sender {
	t.Helper()
	cfg.Consumers, cfg.Wait = map[string]string{"": "sms"}, time.Millisecond
	guard, err := lease.NewGuard(b, cfg)
	require.NoError(t, err)
	s := &sender{t: t}
	s.handle = guard.Middleware(func(msg *message.Message) ([]*message.Message, error) {
		s.sent = append(s.sent, string(msg.Payload))
		return nil, nil
	})
	return s
}

func (s *sender) take(msg *message.Message) error {
	msg.SetContext(oncemill.WithDelivery(s.t.Context(), oncemill.Delivery{Topic: "shipped", Offset: -1}))
	_, err := s.handle(msg)
	return err
}

func (s *sender) deliver(payload string, md message.Metadata) error {
	return s.take(&message.Message{UUID: watermill.NewUUID(), Payload: []byte(payload), Metadata: md})
}

func TestADoneKeyWithOtherContentIsNotSkipped(t *testing.T) {
	t.Parallel()
	eachSite(t, map[string]func(*testing.T, site){"mismatch": func(t *testing.T, at site) {
		s := newSender(t, at.Backend, lease.Config{Compare: func(msg *message.Message) ([]byte, error) {
			text, _, _ := bytes.Cut(msg.Payload, []byte(" at "))
			return text, nil
		}})
		tagged := func(tag string) message.Metadata {
			return message.Metadata{"BizID": "A", wire.MetadataRocketMQTag: tag}
		}
		require.NoError(t, s.deliver("5 at noon", tagged("PAID")))
		require.NoError(t, s.deliver("5 at one", tagged("PAID")))
		for _, err := range []error{s.deliver("6 at noon", tagged("PAID")), s.deliver("5 at noon", tagged("REFUNDED"))} {
			if at.store == nil {
				assert.ErrorIs(t, err, oncemill.ErrPayloadMismatch)
				assert.True(t, oncemill.IsPermanent(err))
			} else {
				assert.NoError(t, err)
			}
		}

		// The first release marks a key done with no fingerprint.
		if at.store == nil {
			key := wire.Digest(oncemill.Key{Consumer: "sms", BizType: "shipped", BizID: "A"})
			require.EqualValues(t, 1, at.redis.HDel(t.Context(), at.prefix+hex.EncodeToString(key[:]), "fingerprint").Val())
		} else {
			at.db.MustExec("UPDATE effect_lease SET fingerprint = NULL")
		}
		require.NoError(t, s.deliver("7 at noon", tagged("PAID")))
		assert.Equal(t, []string{"5 at noon"}, s.sent)
		if at.store != nil {
			assert.Equal(t, 2, at.db.Count("dead_letter"))
		}
	}}, all...)
}

func TestALeasesMismatchCanBeAppliedOrDiscarded(t *testing.T) {
	t.Parallel()
	at := newSite(t, testdb.SQLite)
	s := newSender(t, at.Backend, lease.Config{})
	for _, payload := range []string{"first", "wanted", "unwanted"} {
		require.NoError(t, s.deliver(payload, message.Metadata{"bizId": "A"}))
	}
	letters, err := at.store.DeadLetters(t.Context(), store.Filter{})
	require.NoError(t, err)
	require.Len(t, letters, 2)

	broker := gochannel.NewGoChannel(gochannel.Config{}, nil)
	replays, err := broker.Subscribe(t.Context(), "shipped")
	require.NoError(t, err)
	box, err := outbox.New(at.store, outbox.Config{})
	require.NoError(t, err)
	relay, err := outbox.NewRelay(box, broker, outbox.RelayConfig{})
	require.NoError(t, err)
	ended := make(chan error, 1)
	go func() { ended <- relay.Run(t.Context()) }()
	t.Cleanup(func() { assert.NoError(t, <-ended) })
	replay := func(how func(context.Context, int64) error, letter store.Parked) *message.Message {
		require.NoError(t, how(t.Context(), letter.ID))
		msg := <-replays
		msg.Ack()
		return msg
	}

	require.NoError(t, s.take(replay(at.store.Replay, letters[0])))
	require.Equal(t, 2, at.db.Count("dead_letter WHERE replaying = 0"), "a plain replay is a mismatch again")

	wanted, unwanted := replay(at.store.ReplayAsNew, letters[0]), replay(at.store.ReplayAsNew, letters[1])
	require.NoError(t, at.store.Discard(t.Context(), letters[1].ID))
	for _, msg := range []*message.Message{wanted, wanted, unwanted} {
		require.NoError(t, s.take(msg))
	}
	assert.Equal(t, []string{"first", "wanted"}, s.sent)
	assert.Zero(t, at.db.Count("dead_letter"))
}

func TestALeaseGuessesNoID(t *testing.T) {
	t.Parallel()
	var log strings.Builder
	st := testdb.New(t, testdb.SQLite).Store(store.Config{Logger: slog.New(slog.NewTextHandler(&log, nil))})
	s := newSender(t, lease.SQL(st), lease.Config{})
	err := s.deliver("\x1f\x8b", message.Metadata{wire.MetadataUnreadable: "bad gzip"})
	require.ErrorContains(t, err, "bad gzip")
	require.True(t, oncemill.IsPermanent(err))
	for range 2 {
		require.NoError(t, s.deliver(`{"biz_id":"A"}`, nil))
	}
	assert.Len(t, s.sent, 2)
	assert.Equal(t, 1, strings.Count(log.String(), "the JSON field biz_id"))
}
