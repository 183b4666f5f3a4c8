package middleware_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/middleware"
)

// crowd delivers msgs while no transaction can commit, so that most of them
// share groups.
func (r *rig) crowd(f *feed, msgs []*message.Message) (results []<-chan bool) {
	f.mustAck(r.t, order("first")) // grouping starts after one message is applied
	r.MustExec("DELETE FROM ledger")
	r.gate.Lock()
	defer r.gate.Unlock()
	for _, msg := range msgs {
		results = append(results, f.send(msg))
	}
	return results
}

func allAcked(t *testing.T, results []<-chan bool) {
	t.Helper()
	for i, acked := range results {
		require.True(t, <-acked, "message %d was nacked", i)
	}
}

func (r *rig) largestCommit() (count int) {
	for _, e := range r.seen(oncemill.EventCommitted) {
		count = max(count, e.Count)
	}
	return count
}

func TestGroupsShareCommitsAndApplyEachKeyOnce(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		r := newRig(t, db, middleware.Config{GroupSize: 32})
		msgs, want := orders(100)
		msgs = append(msgs, msgs[:60]...)
		rand.New(rand.NewPCG(3, 4)).Shuffle(len(msgs), func(i, j int) { msgs[i], msgs[j] = msgs[j], msgs[i] })
		results := r.crowd(r.serve(r.effect), msgs)
		for i, acked := range results {
			require.True(t, <-acked)
			require.Equal(t, 1, r.Count("ledger WHERE entry = ?", []byte(id(msgs[i]))), "acked before its commit")
		}
		require.Equal(t, want, r.Ledger())
		require.Len(t, r.seen(oncemill.EventDuplicate), 60)
		require.Greater(t, r.largestCommit(), 1)
		require.LessOrEqual(t, r.largestCommit(), 32)
	})
}

func TestABacklogBehindABusyPoolIsStillGrouped(t *testing.T) {
	t.Parallel()
	for _, warm := range []bool{false, true} {
		r := newRig(t, testdb.New(t, testdb.SQLite), middleware.Config{GroupSize: 32})
		f := r.serve(r.effect)
		f.mustAck(t, message.NewMessage("", nil)) // it is parked, but registers the consumer, which the backlog would wait for
		if warm {
			f.mustAck(t, order("first"))
		}
		r.SetMaxOpenConns(1)
		conn := must(r.Conn(t.Context()))
		msgs, _ := orders(40)
		var results []<-chan bool
		for _, msg := range msgs {
			results = append(results, f.send(msg))
		}
		time.Sleep(1500 * time.Millisecond) // past a group's patience, more than once
		check(conn.Close())
		allAcked(t, results)
		require.Greater(t, r.largestCommit(), 1, "warm: %v", warm)
	}
}

func TestABadMemberCostsItsNeighboursNoAttempt(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		r := newRig(t, db, middleware.Config{GroupSize: 64, MaxAttempts: 1})
		f := r.serve(func(msg *message.Message) error {
			if err := r.effect(msg); err != nil {
				return err
			}
			switch id(msg) {
			case "A-20":
				return errHandler
			case "A-30":
				panic("boom")
			case "A-40":
				return r.InTx(msg.Context(), "INSERT INTO ledger VALUES (NULL)")
			case "A-50":
				msg.Nack()
			}
			return nil
		})
		msgs, want := orders(80)
		allAcked(t, r.crowd(f, msgs))
		var parked []string
		for _, letter := range r.deadLetters() {
			parked = append(parked, letter.Key.BizID)
			delete(want, letter.Key.BizID)
		}
		require.ElementsMatch(t, []string{"A-20", "A-30", "A-40", "A-50"}, parked)
		require.Equal(t, want, r.Ledger())
	})
}

func TestAStuckMemberKeepsNoNeighbourWaiting(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		r := newRig(t, db, middleware.Config{GroupSize: 64, MaxAttempts: 1, Timeout: 1 << 40})
		release := make(chan struct{})
		f := r.serve(func(msg *message.Message) error {
			err := r.effect(msg)
			if id(msg) == "A-20" {
				<-release
			}
			return err
		})
		msgs, want := orders(40)
		results := r.crowd(f, msgs)
		allAcked(t, slices.Concat(results[:20], results[21:]))
		require.Empty(t, results[20])
		close(release)
		require.True(t, <-results[20])
		require.Equal(t, want, r.Ledger())
		require.Empty(t, r.deadLetters())
	}, testdb.Postgres, testdb.MySQL)
}

// MySQL ends a cancelled transaction only when its statement has ended.
func TestAMemberThatWaitsForARowLockLetsItsNeighboursGo(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		if db.Kind == testdb.MySQL {
			db = testdb.Open(t, testdb.WithOption(t, db.URL, "innodb_lock_wait_timeout", "1"))
		}
		const sell = "UPDATE stock SET sold = sold + 1 WHERE sku = 0"
		db.MustExec("CREATE TABLE stock (sku INT PRIMARY KEY, sold INT)")
		db.MustExec("INSERT INTO stock VALUES (0, 0)")
		holder := must(db.BeginTx(t.Context(), nil))
		must(holder.Exec(sell))

		r := newRig(t, db, middleware.Config{GroupSize: 64, MaxAttempts: 1000})
		f := r.serve(func(msg *message.Message) error {
			if err := r.effect(msg); err != nil || id(msg) != "A-20" {
				return err
			}
			return r.InTx(msg.Context(), sell)
		})
		msgs, want := orders(40)
		results := r.crowd(f, msgs)
		allAcked(t, slices.Concat(results[:20], results[21:]))
		require.Empty(t, results[20])
		require.NoError(t, holder.Rollback())
		require.True(t, <-results[20])
		require.Equal(t, want, r.Ledger())
		require.Equal(t, 1, r.Count("stock WHERE sold = 1"))
	}, testdb.Postgres, testdb.MySQL)
}

func TestGroupsOnHotRowsFinish(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		db.MustExec("CREATE TABLE stock (sku INT PRIMARY KEY, sold INT)")
		db.MustExec("INSERT INTO stock VALUES (0, 0), (1, 0), (2, 0), (3, 0)")
		r := newRig(t, db, middleware.Config{GroupSize: 16, MaxAttempts: 1})
		f := r.serve(func(msg *message.Message) error {
			return r.InTx(msg.Context(), "UPDATE stock SET sold = sold + 1 WHERE sku = ?", int(msg.UUID[0])%4)
		})
		msgs, _ := orders(300)
		allAcked(t, r.crowd(f, msgs))
		require.Empty(t, r.deadLetters())
		var sold int
		require.NoError(t, db.QueryRow("SELECT sum(sold) FROM stock").Scan(&sold))
		require.Equal(t, 301, sold)
	})
}

func TestAMemberThatRollsBackHarmsNoNeighbour(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		r := newRig(t, db, middleware.Config{GroupSize: 64, MaxAttempts: 1})
		f := r.serve(func(msg *message.Message) error {
			if id(msg) == "A-20" {
				return r.InTx(msg.Context(), "ROLLBACK")
			}
			return r.effect(msg)
		})
		msgs, want := orders(40)
		allAcked(t, r.crowd(f, msgs))
		f.mustAck(t, slices.Concat(msgs[:20], msgs[21:])...)
		delete(want, "A-20")
		require.Equal(t, want, r.Ledger())
		letters := r.deadLetters()
		require.Len(t, letters, 1)
		require.Equal(t, "A-20", letters[0].Key.BizID)
	})
}

func TestAHandlerThatEndsItsGoroutineIsParked(t *testing.T) {
	for name, size := range map[string]int{"alone": 1, "group": 64, "batch": 64} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, testdb.New(t, testdb.SQLite), middleware.Config{GroupSize: size, MaxAttempts: 2})
			handle := func(msg *message.Message) error {
				err := r.effect(msg)
				if id(msg) == "A-20" {
					runtime.Goexit()
				}
				return err
			}
			f := newFeed()
			if name == "batch" {
				r.guard.AddBatchHandler(r.router, "deduct", topic, f, func(_ context.Context, msgs []*message.Message) (err error) {
					for _, msg := range msgs {
						err = errors.Join(err, handle(msg))
					}
					return err
				})
				r.start()
			} else {
				f = r.serve(handle)
			}
			msgs, want := orders(40)
			allAcked(t, r.crowd(f, msgs))
			delete(want, "A-20")
			require.Equal(t, want, r.Ledger())
			letters := r.deadLetters()
			require.Len(t, letters, 1)
			require.Contains(t, letters[0].Error, "runtime.Goexit")
		})
	}
}

func TestABatchIsSplitUntilTheBadMessageIsAlone(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		r := newRig(t, db, middleware.Config{MaxAttempts: 1})
		f := newFeed()
		var largest atomic.Int64
		r.router.AddMiddleware(r.guard.Stack) // it must leave the batch handler alone
		r.guard.AddBatchHandler(r.router, "deduct", topic, f, func(ctx context.Context, msgs []*message.Message) error {
			largest.Store(max(largest.Load(), int64(len(msgs))))
			for _, msg := range msgs {
				if err := r.Effect(ctx, id(msg)); err != nil {
					return err
				}
				if err := r.box.Publish("receipts", message.NewMessageWithContext(msg.Context(), "", nil)); err != nil {
					return err
				}
				switch id(msg) {
				case "A-33":
					return fmt.Errorf("%s: %w", id(msg), errHandler)
				case "A-66":
					panic("boom")
				}
			}
			return nil
		})
		r.start()
		msgs, want := orders(100)
		allAcked(t, r.crowd(f, append(msgs, msgs[:30]...)))
		delete(want, "A-33")
		delete(want, "A-66")
		require.Equal(t, want, r.Ledger())
		require.Len(t, r.deadLetters(), 2)
		require.Greater(t, largest.Load(), int64(1))
		require.Equal(t, 99, r.Count("(SELECT DISTINCT biz_id FROM outbox_message) AS ids"))
		require.Equal(t, 99, r.Count("outbox_message"))
	})
}
