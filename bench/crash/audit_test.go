//go:build linux

package main

import (
	"fmt"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/middleware"
	"github.com/oncemill/oncemill/outbox"
	"github.com/oncemill/oncemill/store"
)

func TestEachCountCanFail(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		n := newNames()
		st := db.Store(store.Config{TablePrefix: string(n)})
		require.NoError(t, createTables(t.Context(), db.DB, db.Kind, n))
		// Orders 0 to 2 share an account. Only order 4 is not to be shipped.
		db.MustExec("INSERT INTO " + n.orders() + " VALUES (0,0,1), (1,0,1), (2,0,1), (3,1,1), (4,2,0)")
		check := func(ordered bool, paid, shipped []int) findings {
			for s, ids := range map[stage][]int{payments: paid, shipments: shipped} {
				db.MustExec("DELETE FROM " + n.ledger(s))
				if len(ids) > 0 {
					db.MustExec(n.insertEffects(s, ids))
				}
			}
			found, err := audit(t.Context(), db.DB, n, ordered)
			require.NoError(t, err)
			return found
		}

		paid, shipped := []int{0, 1, 2, 3, 4}, []int{0, 1, 2, 3}
		for i, c := range []struct {
			paid, shipped []int
			want          findings
		}{
			{paid, shipped, findings{}},
			{[]int{4, 0, 3, 1, 2}, []int{3, 0, 1, 2}, findings{}},
			{[]int{0, 2, 3, 4}, shipped, findings{Lost: 1}},
			{paid, nil, findings{Lost: 4}},
			{[]int{0, 1, 2, 0, 3, 4, 0}, shipped, findings{Doubled: 2}},
			{paid, []int{0, 1, 2, 3, 3}, findings{Doubled: 1}},
			{[]int{0, 1, 2, 3, 3}, shipped, findings{Lost: 1, Doubled: 1}},
			{[]int{0, 1, ^1, 2, 3, 4}, shipped, findings{Phantom: 1}},
			{paid, paid, findings{Phantom: 1}},
			{[]int{1, 0, 2, 3, 4}, shipped, findings{Reordered: 1}},
			{paid, []int{2, 3, 1, 0}, findings{Reordered: 2}},
			{[]int{2, 0, 3, 4}, shipped, findings{Lost: 1, Reordered: 1}},
		} {
			found := check(true, c.paid, c.shipped)
			assert.Equal(t, c.want, found, fmt.Sprint("case ", i))
			assert.Equal(t, c.want != findings{}, (&report{findings: found}).violated())
		}
		assert.Zero(t, check(false, []int{1, 0, 2, 3, 4}, shipped), "no order was promised")

		box, err := outbox.New(st, outbox.Config{})
		require.NoError(t, err)
		tx, err := db.BeginTx(t.Context(), nil)
		require.NoError(t, err)
		require.NoError(t, box.Publisher(tx).Publish("unsent", message.NewMessage("1", nil)))
		require.NoError(t, tx.Commit())
		assert.Equal(t, findings{Stuck: 1}, check(true, paid, shipped))

		guard, err := middleware.NewGuard(st, middleware.Config{Consumers: map[string]string{"": "parker"}})
		require.NoError(t, err)
		_, err = guard.Stack(func(*message.Message) ([]*message.Message, error) {
			return nil, oncemill.Permanent(assert.AnError)
		})(message.NewMessage("2", nil))
		require.NoError(t, err)
		assert.Equal(t, findings{Stuck: 2}, check(true, paid, shipped))
	})
}

func TestPlantedLettersAreRequiredAndNoOthers(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		n := newNames()
		st := db.Store(store.Config{TablePrefix: string(n)})
		require.NoError(t, createTables(t.Context(), db.DB, db.Kind, n))
		db.MustExec("INSERT INTO " + n.orders() + " VALUES (0,0,1), (1,0,1), (2,0,1)")
		require.NoError(t, notePlantings(t.Context(), db.DB, n, map[int]planting{
			0: {defect: failing, stage: payments}, 1: {defect: fatal, stage: shipments}, 2: {defect: flaky, stage: payments},
		}))
		expect := func(want findings, why string) {
			t.Helper()
			found, err := audit(t.Context(), db.DB, n, true)
			require.NoError(t, err)
			assert.Equal(t, want, found, why)
		}
		park := func(s stage, order string) {
			guard, err := middleware.NewGuard(st, middleware.Config{Consumers: map[string]string{"": string(s)}})
			require.NoError(t, err)
			_, err = guard.Stack(func(*message.Message) ([]*message.Message, error) {
				return nil, oncemill.Permanent(assert.AnError)
			})(message.NewMessage(order, []byte(order)))
			require.NoError(t, err)
		}

		expect(findings{Lost: 3, Unparked: 2}, "a flaky order is due both effects, and one doomed at shipping is due its payment")
		db.MustExec(n.insertEffects(payments, []int{1, 2}))
		db.MustExec(n.insertEffects(shipments, []int{2}))
		park(payments, "0")
		park(shipments, "1")
		expect(findings{Stuck: 1, Unparked: 1}, "the fatal order's letter has the wrong reason")
		db.MustExec("UPDATE "+n.deadLetters()+" SET reason = ? WHERE biz_id = ?", []byte("crashed"), []byte("1"))
		expect(findings{}, "all is as planted")
		park(payments, "1")
		expect(findings{Stuck: 1}, "the other handler has a letter too")
		db.MustExec(n.insertEffects(payments, []int{0}))
		expect(findings{Stuck: 1, Phantom: 1}, "a bad order's write was not rolled back")
		db.MustExec("INSERT INTO " + n.waiting() + ` (letter_key, letter_id, consumer, biz_type, biz_id, execute_time, key_hash, place, due_at,
			retry_at, lease_token, attempts, failures, last_error, topic, message_id, metadata, payload, delivery)
			SELECT letter_key, id, consumer, biz_type, biz_id, 0, 0, 0, 0, 0, 0, 0, 0, last_error, topic, message_id, metadata, payload, payload
			FROM ` + n.deadLetters())
		expect(findings{Stuck: 1, Phantom: 1, LeftWaiting: 3}, "rows are left waiting")
	})
}

func TestEachLackOfEvidenceIsAMiss(t *testing.T) {
	t.Parallel()
	planted := scenario{Flaky: 1, Fatal: 2, Outages: 2}
	full := evidence{Exits: 2, FlakyWaited: 1, WaitedBehind: 1, BreakerOpened: 2, PeakWaiting: 1}
	assert.Empty(t, full.missed(planted))
	assert.Empty(t, evidence{}.missed(scenario{}))
	for i, weaken := range []func(*evidence){
		func(e *evidence) { e.Exits-- },
		func(e *evidence) { e.FlakyWaited-- },
		func(e *evidence) { e.WaitedBehind-- },
		func(e *evidence) { e.BreakerOpened-- },
		func(e *evidence) { e.PeakWaiting-- },
	} {
		less := full
		weaken(&less)
		assert.Len(t, less.missed(planted), 1, i)
	}
}

func TestWorkerThatEndsByItselfIsAViolation(t *testing.T) {
	t.Parallel()
	assert.True(t, (&report{Crashes: 1}).violated())
}
