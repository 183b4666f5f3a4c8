package kept_test

import (
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/ops/kept"
	"github.com/oncemill/oncemill/internal/tables"
	"github.com/oncemill/oncemill/internal/testkit/seed"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/store"
)

func TestNeitherAReplayNorARepeatUndoesApplyingAsNew(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		s := seed.New(t, db, store.Config{})
		messages, ref := kept.Of(s.Engine), tables.Ref{Source: tables.FromConsumer, ID: 1}
		key := oncemill.Key{Consumer: "stock", BizType: "order", BizID: "A"}
		arrive := func() {
			require.NoError(t, messages.Park(t.Context(), kept.Letter{
				LetterKey: kept.LetterKey(key, []byte("refund")), Key: key, Topic: "orders", Message: message.NewMessage("m", nil),
				Reason: tables.ReasonMismatch, Err: kept.ErrMismatch, Attempts: 1,
			}))
		}
		s.Consumer("stock", tables.ConsumerActive)
		s.Applied(key)
		arrive()
		require.NoError(t, messages.Do(t.Context(), kept.ReplayAsNew, ref))
		require.NoError(t, messages.Do(t.Context(), kept.Replay, ref))
		arrive()

		assert.Equal(t, 1, db.Count("waiting_message WHERE biz_type <> ?", []byte(key.BizType)))
		assert.Equal(t, 1, db.Count("dead_letter WHERE replaying = 1"))
		why, err := messages.MismatchOf(t.Context(), ref)
		require.NoError(t, err)
		assert.True(t, why.Decided)
		assert.NotNil(t, why.First)
		assert.Nil(t, why.AsNew)
	})
}
