package store_test

import (
	"context"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
	"github.com/oncemill/oncemill/store"
)

func (b orderBook) moveFrom(id, from, to string) (moved bool, err error) {
	err = b.store.InTx(context.Background(), func(ctx context.Context) error {
		moved, err = b.states.MoveFrom(ctx, id, from, to)
		return err
	})
	return moved && err == nil, err
}

func TestAMoveStartsOnlyFromTheStateThatItNames(t *testing.T) {
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		b := newOrderBook(t, db, store.Config{})
		for i, c := range []struct {
			row, from, to string
			moved         bool
			err           error
		}{
			{"unpaid", "unpaid", "cancelled", true, nil},
			{"cancelled", "unpaid", "cancelled", false, nil},
			{"done", "unpaid", "paid", false, nil},
			{"paid", "unpaid", "cancelled", false, store.ErrMovedOn},
			{"shipped", "unpaid", "cancelled", false, store.ErrMovedOn},
			{"cancelled", "unpaid", "paid", false, store.ErrMovedOn},
			{"cancelled", "shipped", "done", false, store.ErrMovedOn},
			{"unpaid", "paid", "cancelled", false, store.ErrTooEarly},
			{"unpaid", "shipped", "done", false, store.ErrTooEarly},
			{"unpaid", "unpaid", "shipped", false, store.ErrIllegalMove},
			{"unpaid", "unpiad", "cancelled", false, store.ErrIllegalMove},
			{"lost", "unpaid", "cancelled", false, store.ErrIllegalMove},
		} {
			id, want := strconv.Itoa(i), c.row
			b.add(id, c.row)
			moved, err := b.moveFrom(id, c.from, c.to)
			assert.Equal(t, c.moved, moved, c)
			assert.ErrorIs(t, err, c.err, c)
			assert.Equal(t, c.err != nil && c.err != store.ErrTooEarly, oncemill.IsPermanent(err), c) //nolint:errorlint // The sentinel itself.
			if c.moved {
				want = c.to
			}
			assert.Equal(t, 1, b.Count(b.table+" AS o WHERE id = ? AND o."+strings.Replace(b.table, "order", "group", 1)+" = ?", id, want), c)
		}
	})
}

func TestAPaymentAndItsTimerNeverBothMove(t *testing.T) {
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		b := newOrderBook(t, db, store.Config{})
		for i := range 10 {
			id := strconv.Itoa(i)
			b.add(id, "unpaid")
			var paid, closed bool
			var racing sync.WaitGroup
			racing.Go(func() { paid, _ = b.move(id, "paid") })
			racing.Go(func() { closed, _ = b.moveFrom(id, "unpaid", "cancelled") })
			racing.Wait()
			assert.NotEqual(t, paid, closed)
		}
	})
}

func TestATableWithoutTransactionsIsRefused(t *testing.T) {
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		st := db.Store(store.Config{})
		other := testenv.Name("other")
		db.MustExec("CREATE DATABASE " + other)
		t.Cleanup(func() { db.MustExec("DROP DATABASE " + other) })
		for _, table := range []string{"here", other + ".there"} {
			db.MustExec("CREATE TABLE " + table + " (id INT PRIMARY KEY, status VARCHAR(9), version INT) ENGINE=MyISAM")
			_, err := st.States(t.Context(), store.StatesConfig{Table: table, Moves: orderStates.Moves})
			assert.ErrorContains(t, err, "MyISAM")
			_, err = st.Versions(t.Context(), store.VersionsConfig{Table: table})
			assert.ErrorContains(t, err, "ENGINE=InnoDB")
		}
	}, testdb.MySQL)
}
