package store_test

import (
	"bytes"
	"context"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/tables"
	fill "github.com/oncemill/oncemill/internal/testkit/seed"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/store"
)

func TestRunNowAndPark(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		ctx, s := t.Context(), fill.New(t, db, store.Config{})
		m := fill.Message{
			Consumer: "stock", BizID: "A-1", Topic: "orders", Error: "timeout",
			Payload: strings.Repeat("\x00\xff", 3<<20), Metadata: message.Metadata{oncemill.MetadataKey: "a"},
		}
		first := s.Waiting(m, tables.Retry{Pause: time.Hour, Attempts: 2})
		second := s.Waiting(fill.Message{Consumer: "stock", BizID: "A-2", Metadata: m.Metadata}, tables.Retry{Behind: true})
		waiting := func(f store.Filter) store.Waiting {
			list, err := s.Store.Waiting(ctx, f)
			require.NoError(t, err)
			require.Len(t, list, 1)
			return list[0]
		}
		before := waiting(store.Filter{Limit: 1})
		assert.Equal(t, "retrying", before.State)
		assert.True(t, bytes.Equal([]byte(m.Payload), before.Message.Payload), "the payload is whole")
		assert.Equal(t, "behind", waiting(store.Filter{AfterID: first.ID}).State)

		require.ErrorContains(t, s.RunNow(ctx, second.ID), "behind w1")
		require.NoError(t, s.RunNow(ctx, first.ID))
		assert.Less(t, waiting(store.Filter{BizID: "A-1"}).NextTry, before.NextTry.Add(-30*time.Minute))

		require.NoError(t, s.Park(ctx, first.ID))
		require.ErrorIs(t, s.Park(ctx, first.ID), store.ErrNotFound)
		require.ErrorIs(t, s.RunNow(ctx, first.ID), store.ErrNotFound)
		assert.Equal(t, "ready", waiting(store.Filter{}).State)
		letters, err := s.DeadLetters(ctx, store.Filter{})
		require.NoError(t, err)
		require.Len(t, letters, 1)
		assert.True(t, bytes.Equal([]byte(m.Payload), letters[0].Message.Payload), "the payload is whole")
		assert.Equal(t, m.Metadata, letters[0].Message.Metadata)
		assert.Equal(t, 2, letters[0].Attempts)

		replay := s.Replaying(tables.Ref{Source: tables.FromConsumer, ID: letters[0].ID})
		assert.Equal(t, letters[0].ID, waiting(store.Filter{BizID: "A-1"}).LetterID)
		require.NoError(t, s.Park(ctx, replay.ID))
		assert.Equal(t, 1, db.Count("dead_letter WHERE replaying = 0"))
		assert.Equal(t, second.ID, waiting(store.Filter{}).ID)
		require.NoError(t, s.Discard(ctx, letters[0].ID))
		assert.Zero(t, db.Count("dead_letter_part"), "neither the row's parts nor the letter's are left")
	})
}

func TestAMessageIsParkedOrAppliedButNotBoth(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		ctx, s := t.Context(), fill.New(t, db, store.Config{})
		rows, parked := s.Engine.Tables().Waiting, 0
		for i := range 20 {
			ref := s.Waiting(fill.Message{Consumer: "stock", BizID: strconv.Itoa(i)}, tables.Retry{})
			row, err := rows.Load(ctx, nil, ref.ID)
			require.NoError(t, err)
			var parkErr error
			var wg sync.WaitGroup
			park := func() { wg.Go(func() { parkErr = s.Park(ctx, ref.ID) }) }
			if i%2 == 0 {
				park()
			}
			applyErr := s.Engine.InTx(ctx, func(ctx context.Context, tx *engine.Tx) error {
				err := rows.Remove(ctx, tx, row)
				if i%2 == 1 { // while the row is deleted, and that is not yet committed
					park()
				}
				return err
			})
			wg.Wait()
			if parkErr == nil {
				parked++
				require.ErrorIs(t, applyErr, store.ErrNotFound)
			} else {
				require.ErrorIs(t, parkErr, store.ErrNotFound)
				require.NoError(t, applyErr)
			}
		}
		assert.Equal(t, parked, db.Count("dead_letter"))
		assert.Zero(t, db.Count("waiting_message"))
	})
}
