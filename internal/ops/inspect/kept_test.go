package inspect_test

import (
	"encoding/json"
	"slices"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/internal/ops/inspect"
	"github.com/oncemill/oncemill/internal/ops/kept"
	"github.com/oncemill/oncemill/internal/tables"
	"github.com/oncemill/oncemill/internal/testkit/seed"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/store"
)

func TestFiltersAndPages(t *testing.T) {
	each(t, func(t *testing.T, _ *testdb.DB, s seed.Store, view inspect.Store) {
		d1 := s.Dead(seed.Message{Consumer: "stock", BizID: "A", Topic: "orders", Error: "no Tea"})
		d2 := s.Dead(seed.Message{Consumer: "stock", BizID: "a", Topic: "refunds", Error: "no tea"})
		d3 := s.Dead(seed.Message{Consumer: awkward, BizID: awkward, Topic: awkward, Error: "a" + awkward + "z"})
		o1 := s.Refused(seed.Message{BizID: "A", Topic: "orders", Error: "no tea"})
		s.Retrying(seed.Message{BizID: "A", Topic: "orders", Error: "no tea"})
		o2 := s.Refused(seed.Message{BizID: "A ", Topic: "orders", Error: "too large"})

		type refs = []tables.Ref
		for f, want := range map[tables.Filter]refs{
			{}:                                     {o1, o2, d1, d2, d3},
			{NewestFirst: true}:                    {o2, o1, d3, d2, d1},
			{Source: tables.FromOutbox}:            {o1, o2},
			{Source: tables.FromConsumer}:          {d1, d2, d3},
			{BizID: "A"}:                           {o1, d1},
			{Consumer: "stock"}:                    {d1, d2},
			{Topic: "orders", Error: "tea"}:        {o1},
			{Error: "tea"}:                         {o1, d2},
			{Error: "%"}:                           {d3},
			{Error: "\xff 库"}:                      {d3},
			{Error: "\xfe"}:                        {},
			{Source: tables.FromOutbox, After: d1}: {},
			{BizID: awkward, Consumer: awkward, Topic: awkward, Error: awkward}: {d3},
		} {
			all, err := kept.Of(s.Engine).Select(t.Context(), f)
			require.NoError(t, err)
			if f.After.ID == 0 { // a selection covers every page
				assert.Equal(t, want, all.Refs, "%+v", f)
			}
			for _, limit := range []int{1, 2, 5} {
				got := refs{}
				for f := f; ; {
					page, err := view.List(t.Context(), f, limit)
					require.NoError(t, err)
					require.LessOrEqual(t, len(page.Messages), limit)
					require.True(t, len(page.Messages) > 0 || len(want) == 0, "Next led to an empty page")
					for _, p := range page.Messages {
						require.False(t, slices.Contains(got, p.Ref))
						got = append(got, p.Ref)
					}
					if f.After = page.Next; f.After.ID == 0 {
						break
					}
				}
				assert.Equal(t, want, got, "%+v by %d", f, limit)
			}
		}
	})
}

func TestGet(t *testing.T) {
	each(t, func(t *testing.T, db *testdb.DB, s seed.Store, view inspect.Store) {
		m := seed.Message{Consumer: "stock", BizID: awkward, Topic: "orders", Error: awkward, Payload: awkward, Metadata: message.Metadata{"z": awkward, "a": ""}}
		for _, ref := range []tables.Ref{s.Dead(m), s.Refused(m)} {
			got, err := view.Get(t.Context(), ref, inspect.WholePayload)
			require.NoError(t, err)
			assert.WithinDuration(t, time.Now(), got.ParkedAt, 30*time.Minute)
			want := inspect.Message{
				Parked: inspect.Parked{
					Ref: ref, BizType: "order", BizID: awkward, MessageID: "m-" + awkward, Topic: "orders", Error: awkward,
					Attempts: 1, ParkedAt: got.ParkedAt, PayloadBytes: int64(len(awkward)),
				},
				Metadata: []inspect.Header{{Name: "a"}, {Name: "z", Value: awkward}}, Payload: awkward,
			}
			if ref.Source == tables.FromConsumer {
				want.Consumer, want.Attempts, want.Reason = "stock", 3, "failed"
			}
			assert.Equal(t, want, got)
			encoded, err := json.Marshal(got)
			require.NoError(t, err)
			assert.Contains(t, string(encoded), `"ref":"`+ref.String()+`"`)

			for _, limit := range []int{0, 10} {
				got, err = view.Get(t.Context(), ref, limit)
				require.NoError(t, err)
				want.Payload = awkward
				want.Payload = want.Payload[:limit]
				assert.Equal(t, want, got)
			}
		}

		empty := s.Refused(seed.Message{BizID: "empty", Topic: "orders"})
		db.MustExec("UPDATE x_outbox_message SET metadata = ? WHERE id = ?", []byte("{oops"), empty.ID)
		got, err := view.Get(t.Context(), empty, inspect.WholePayload)
		require.NoError(t, err)
		assert.Empty(t, got.Payload)
		assert.Equal(t, []inspect.Header{{Name: "(unreadable metadata)", Value: "{oops"}}, got.Metadata)
	})
}

func TestChangesTouchOnlyTheirMessage(t *testing.T) {
	each(t, func(t *testing.T, db *testdb.DB, s seed.Store, view inspect.Store) {
		ctx := t.Context()
		m := seed.Message{Consumer: "stock", BizID: "A", Topic: "orders"}
		d1, o1, o2 := s.Dead(m), s.Refused(m), s.Refused(m)
		require.Equal(t, d1.ID, o1.ID)
		left := func() []tables.Ref {
			refs, err := kept.Of(s.Engine).Select(ctx, tables.Filter{})
			require.NoError(t, err)
			return refs.Refs
		}

		require.NoError(t, kept.Of(s.Engine).Do(ctx, kept.Discard, o1))
		assert.Equal(t, []tables.Ref{o2, d1}, left())
		require.NoError(t, kept.Of(s.Engine).Do(ctx, kept.Replay, o2))
		require.NoError(t, kept.Of(s.Engine).Do(ctx, kept.Replay, d1))
		assert.Equal(t, []tables.Ref{d1}, left(), "a dead letter stays until it is applied")
		got, err := view.Get(ctx, d1, 0)
		require.NoError(t, err)
		assert.True(t, got.Replaying)
		require.NoError(t, kept.Of(s.Engine).Do(ctx, kept.Discard, d1))
		assert.Empty(t, left())

		for _, ref := range []tables.Ref{d1, o1, o2} {
			_, err := view.Get(ctx, ref, 0)
			assert.ErrorIs(t, err, store.ErrNotFound)
			assert.ErrorIs(t, kept.Of(s.Engine).Do(ctx, kept.Replay, ref), store.ErrNotFound)
			assert.ErrorIs(t, kept.Of(s.Engine).Do(ctx, kept.Discard, ref), store.ErrNotFound)
		}
		assert.Equal(t, 2, db.Count("x_outbox_message"), "both replays still wait for the relay")
	})
}
