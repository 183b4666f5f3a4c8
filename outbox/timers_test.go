package outbox_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/tables"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/outbox"
)

const closing = "close"

var (
	inAnHour  = time.Now().Add(time.Hour)
	errUndone = errors.New("roll back")
)

func millis(at time.Time) string { return strconv.FormatInt(at.UnixMilli(), 10) }

func timer(bizID string, at time.Time) *message.Message {
	msg := message.NewMessage("", []byte(bizID))
	msg.Metadata = message.Metadata{"bizId": bizID, "executeTime": millis(at)}
	return msg
}

func (r rig) cancel(bizID string) (cancelled bool) {
	r.t.Helper()
	require.NoError(r.t, r.st.InTx(r.t.Context(), func(ctx context.Context) (err error) {
		cancelled, err = r.box.Cancel(ctx, closing, bizID)
		return err
	}))
	return cancelled
}

func (r rig) move(bizID string, at time.Time) (moved bool) {
	r.t.Helper()
	require.NoError(r.t, r.st.InTx(r.t.Context(), func(ctx context.Context) (err error) {
		moved, err = r.box.Move(ctx, closing, bizID, at)
		return err
	}))
	return moved
}

// fallDue does what time would to the rows that match.
func (r rig) fallDue(where string, args ...any) {
	r.MustExec("UPDATE outbox_message SET due_at = created_at WHERE "+where, args...)
}

func (r rig) rows() []tables.OutboxRow {
	r.t.Helper()
	rows, err := engine.Of(r.st).Tables().Outbox.All(r.t.Context())
	require.NoError(r.t, err)
	return rows
}

func TestCancelTakesOnlyItsTimerAndFollowsItsTransaction(t *testing.T) {
	eachRig(t, func(t *testing.T, r rig) {
		r.add(closing, timer("a", inAnHour), timer("a", inAnHour.Add(time.Second)), timer("A", inAnHour), keyed("a", "a"))
		r.add("remind", timer("a", inAnHour))
		require.ErrorIs(t, r.st.InTx(t.Context(), func(ctx context.Context) error {
			cancelled, err := r.box.Cancel(ctx, closing, "a")
			assert.True(t, cancelled)
			return errors.Join(err, errUndone)
		}), errUndone)
		require.Len(t, r.rows(), 5)

		assert.True(t, r.cancel("a"))
		assert.False(t, r.cancel("a"))
		assert.False(t, r.move("a", inAnHour))
		require.Len(t, r.rows(), 3)
		require.Equal(t, 1, r.Count("outbox_message WHERE is_delayed = 0"))

		// These inserts are still queued when Move and Cancel are called.
		require.NoError(t, r.st.InTx(t.Context(), func(ctx context.Context) error {
			set := func(bizID string) {
				msg := timer(bizID, inAnHour)
				msg.SetContext(ctx)
				require.NoError(t, r.box.Publish(closing, msg))
			}
			set("moved")
			moved, moveErr := r.box.Move(ctx, closing, "moved", inAnHour.Add(time.Hour))
			set("cancelled")
			cancelled, err := r.box.Cancel(ctx, closing, "cancelled")
			assert.True(t, moved && cancelled)
			return errors.Join(moveErr, err)
		}))
		require.Len(t, r.rows(), 4)
	})
}

func TestMoveSetsTheTimeAndKeepsTasksApart(t *testing.T) {
	eachRig(t, func(t *testing.T, r rig) {
		r.add(closing, timer("a", inAnHour.Add(time.Minute)), timer("a", inAnHour), timer("a", inAnHour), timer("later", inAnHour))
		r.fallDue("biz_id = ?", []byte("later"))
		assert.True(t, r.move("later", inAnHour))
		assert.True(t, r.move("later", inAnHour), "MySQL counts no changed row here")
		at := time.Now().Add(-time.Minute)
		assert.True(t, r.move("a", at))

		broker := &sink{}
		r.relay(broker, outbox.RelayConfig{})
		r.awaitRows("1 = 1", 1)
		var times []string
		for _, msg := range broker.firsts() {
			times = append(times, msg.Metadata["executeTime"])
		}
		assert.Equal(t, []string{millis(at.Add(time.Millisecond)), millis(at), millis(at)}, times)
		assert.False(t, r.move("a", inAnHour))
	})
}

// Each case takes a due timer through the relay's own statements.
func TestOnlyATimerThatWasNeverLeasedIsWaiting(t *testing.T) {
	eachRig(t, func(t *testing.T, r rig) {
		ctx, table := t.Context(), engine.Of(r.st).Tables().Outbox
		var ids []int64
		lease := func() tables.OutboxLease {
			l, rows, err := table.Lease(ctx, ids, time.Hour)
			require.NoError(t, err)
			require.Len(t, rows, 1)
			return l
		}
		runOut := func() error { lease(); r.fallDue("id = ?", ids[0]); return nil }
		park := func() error { _, err := lease().Park(ctx, ids[0], errUndone); return err }
		for name, c := range map[string]struct {
			waiting bool
			history func() error
		}{
			"due":                {true, func() error { return nil }},
			"held":               {true, func() error { return table.Hold(ctx, ids) }},
			"leased":             {false, func() error { lease(); return nil }},
			"held, leased":       {false, func() error { err := table.Hold(ctx, ids); lease(); return err }},
			"run out":            {false, runOut},
			"run out, held":      {false, func() error { return errors.Join(runOut(), table.Hold(ctx, ids)) }},
			"run out, and given": {false, func() error { return errors.Join(runOut(), lease().GiveBack(ctx, ids)) }},
			"failed, held": {false, func() error {
				return errors.Join(lease().Postpone(ctx, ids, -time.Second, 0, errors.New("")), table.Hold(ctx, ids))
			}},
			"parked":  {false, park},
			"retried": {false, func() error { return errors.Join(park(), r.box.Retry(ctx, ids[0])) }},
			"run out, held by the first release": {false, func() error {
				lease()
				r.MustExec("UPDATE outbox_message SET state = 1, lease_token = 0 WHERE id = ?", ids[0])
				return nil
			}},
		} {
			r.add(closing, timer(name, inAnHour))
			rows := r.rows()
			ids = []int64{rows[len(rows)-1].ID}
			r.fallDue("id = ?", ids[0])
			require.NoError(t, c.history(), name)
			assert.Equal(t, c.waiting, r.move(name, inAnHour), name)
			if c.waiting {
				_, leased, err := table.Lease(ctx, ids, time.Hour)
				require.NoError(t, err)
				assert.Empty(t, leased, "%s: a relay that chose the row before the move", name)
			}
			assert.Equal(t, c.waiting, r.cancel(name), name)
			assert.Equal(t, c.waiting, r.Count("outbox_message WHERE id = ?", ids[0]) == 0, name)
		}

		r.add(closing, timer("leased", inAnHour))
		assert.False(t, r.cancel("leased"), "one of the two may still be published")
		assert.Equal(t, 1, r.Count("outbox_message WHERE biz_id = ?", []byte("leased")))
	})
}

func TestAnOpenCancelHoldsUpNoProducerAndNoRelay(t *testing.T) {
	eachRig(t, func(t *testing.T, r rig) {
		r.add(closing, timer("b", inAnHour), timer("d", inAnHour), timer("f", inAnHour))
		r.fallDue("1 = 1")
		tx, err := r.BeginTx(t.Context(), &sql.TxOptions{Isolation: sql.LevelRepeatableRead})
		require.NoError(t, err)
		defer tx.Rollback()
		for bizID, want := range map[string]bool{"b": true, "c": false, "z": false} {
			cancelled, err := r.box.Timers(tx).Cancel(t.Context(), closing, bizID)
			require.NoError(t, err)
			require.Equal(t, want, cancelled)
		}
		moved, err := r.box.Timers(tx).Move(t.Context(), closing, "f", inAnHour)
		require.NoError(t, err)
		require.True(t, moved)

		for _, bizID := range []string{"a", "b", "c", "f", "z"} {
			r.add(closing, timer(bizID, inAnHour))
		}
		r.add("orders", keyed("ordinary", "b"))
		broker := &sink{}
		r.relay(broker, outbox.RelayConfig{})
		broker.await(t, 2)
		assert.Len(t, broker.firsts(), 2)
		require.NoError(t, tx.Rollback())
		broker.await(t, 4)
	}, testdb.Postgres, testdb.MySQL)
}

// Timers fall due while transactions of every isolation level cancel and move them.
func TestTimersRaceARelay(t *testing.T) {
	eachRig(t, func(t *testing.T, r rig) {
		const seed, each = 20, 20
		levels := []sql.IsolationLevel{sql.LevelReadUncommitted, sql.LevelReadCommitted, sql.LevelRepeatableRead, sql.LevelSerializable}
		broker := &sink{}
		r.relay(broker, outbox.RelayConfig{PollInterval: 2 * time.Millisecond})
		var stopped sync.Map
		var racing sync.WaitGroup
		for worker, level := range levels {
			racing.Go(func() {
				random := rand.New(rand.NewPCG(seed, uint64(worker)))
				pause := func() { time.Sleep(time.Duration(random.IntN(8000)) * time.Microsecond) }
				try := func(bizID string, move, commit bool) (bool, error) {
					tx, err := r.BeginTx(t.Context(), &sql.TxOptions{Isolation: level})
					if err != nil {
						return false, err
					}
					defer tx.Rollback()
					if err := tx.QueryRow("SELECT count(*) FROM ledger").Scan(new(int)); err != nil { // which takes the snapshot
						return false, err
					}
					pause()
					var done bool
					if move {
						done, err = r.box.Timers(tx).Move(t.Context(), closing, bizID, inAnHour)
					} else {
						done, err = r.box.Timers(tx).Cancel(t.Context(), closing, bizID)
					}
					if pause(); err != nil || !commit {
						return false, err
					}
					return done, tx.Commit()
				}
				for i := range each {
					bizID := fmt.Sprint(worker, "-", i)
					assert.NoError(t, r.st.InTx(t.Context(), func(ctx context.Context) error {
						msg := timer(bizID, inAnHour)
						msg.SetContext(ctx)
						err := r.box.Publish(closing, msg)
						_, moveErr := r.box.Move(ctx, closing, bizID, time.Now().Add(time.Duration(i*i-40)*time.Millisecond/2))
						return errors.Join(err, moveErr)
					}))
					pause()
					done, err := try(bizID, random.IntN(3) == 0, random.IntN(5) > 0)
					if err != nil {
						assert.True(t, engine.Of(r.st).Tables().IsConflict(err), err)
					} else if done {
						stopped.Store(bizID, true)
					}
				}
			})
		}
		racing.Wait()
		moved := 0
		testdb.Await(t, "only moved timers are left", func() bool {
			moved = 0
			for _, row := range r.rows() {
				if _, ok := stopped.Load(row.BizID); !ok {
					return false
				}
				moved++
			}
			return true
		})
		published := map[string]bool{}
		for _, msg := range broker.firsts() {
			published[string(msg.Payload)] = true
		}
		for worker := range levels {
			for i := range each {
				bizID := fmt.Sprint(worker, "-", i)
				_, wasStopped := stopped.Load(bizID)
				assert.NotEqual(t, wasStopped, published[bizID], bizID)
			}
		}
		t.Logf("of %d timers, %d were published and %d moved", each*len(levels), len(published), moved)
	})
}

func TestTimersRefuseWhatCannotWork(t *testing.T) {
	eachRig(t, func(t *testing.T, r rig) {
		_, err := r.box.Cancel(t.Context(), closing, "a")
		require.ErrorContains(t, err, "no open transaction")
		_, err = r.box.Timers(nil).Move(t.Context(), closing, "a", inAnHour)
		require.ErrorContains(t, err, "is nil")
		tx := r.open(closing, timer("a", inAnHour))
		_, err = r.box.Timers(struct{ outbox.Tx }{tx}).Cancel(t.Context(), closing, "a")
		require.ErrorContains(t, err, "QueryContext")
		_, err = r.box.Timers(tx).Cancel(t.Context(), closing, "")
		require.True(t, oncemill.IsPermanent(err), err)
		_, err = r.box.Timers(tx).Move(t.Context(), closing, "a", time.Time{})
		require.True(t, oncemill.IsPermanent(err), err)
		require.NoError(t, tx.Commit())

		const meta = "SELECT ON oncemill_meta"
		producer := newRig(t, r.User(meta, "INSERT ON outbox_message"))
		require.ErrorContains(t, producer.st.InTx(t.Context(), func(ctx context.Context) error {
			_, err := producer.box.Cancel(ctx, closing, "a")
			return err
		}), "needs SELECT, UPDATE, DELETE on outbox_message")
		granted := newRig(t, r.User(meta, "SELECT, UPDATE, DELETE ON outbox_message"))
		assert.True(t, granted.move("a", inAnHour) && granted.cancel("a"))
	}, testdb.Postgres, testdb.MySQL)
}
