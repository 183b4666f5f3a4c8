package kept_test

import (
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/ops/kept"
	"github.com/oncemill/oncemill/internal/tables"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/store"
)

func TestABuildForVersion1StillRecognisesAnEarlyCommit(t *testing.T) {
	assert.ErrorContains(t, engine.ErrCommittedEarly, "in the handler committed its record")
}

func TestAnEmptyMessageComesBackEmpty(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		st, key := db.Store(store.Config{}), oncemill.Key{Consumer: "stock", BizID: "A"}
		require.NoError(t, kept.Of(engine.Of(st)).Park(t.Context(), kept.Letter{
			LetterKey: kept.LetterKey(key, nil), Key: key, Topic: "orders", Message: message.NewMessage("", nil),
			Reason: tables.ReasonFailed, Err: assert.AnError,
		}))
		letters, err := st.DeadLetters(t.Context(), store.Filter{})
		require.NoError(t, err)
		require.Len(t, letters, 1)
		assert.Empty(t, letters[0].Message.UUID)
		assert.Empty(t, letters[0].Message.Payload)
		require.NoError(t, st.Replay(t.Context(), letters[0].ID))
		assert.Equal(t, 1, db.Count("outbox_message WHERE length(payload) = 0"))
	})
}
