package middleware_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/middleware"
)

// hideRecords makes every statement on the records fail for a moment.
func (r *rig) hideRecords() (restored <-chan struct{}) {
	done := make(chan struct{})
	_, err := r.Exec("ALTER TABLE idempotent_record RENAME TO hidden")
	assert.NoError(r.t, err)
	time.AfterFunc(300*time.Millisecond, func() {
		defer close(done)
		_, err := r.Exec("ALTER TABLE hidden RENAME TO idempotent_record")
		assert.NoError(r.t, err)
	})
	return done
}

func TestAnEarlyCommitIsFoundThoughTheFirstLookFails(t *testing.T) {
	for _, size := range []int{1, 64} {
		for _, bySQL := range []bool{false, true} {
			t.Run(fmt.Sprintf("size=%d/sql=%t", size, bySQL), func(t *testing.T) {
				t.Parallel()
				r := newRig(t, testdb.New(t, testdb.Postgres), middleware.Config{GroupSize: size})
				var once sync.Once
				hidden := make(chan (<-chan struct{}), 1)
				f := r.serve(func(msg *message.Message) (err error) {
					if id(msg) == "A-5" {
						once.Do(func() {
							if bySQL {
								err = r.InTx(msg.Context(), "COMMIT")
							} else {
								err = testdb.EndTx(msg.Context(), true)
							}
							hidden <- r.hideRecords()
							err = errors.Join(err, errHandler)
						})
					}
					if err != nil {
						return err
					}
					return r.effect(msg)
				})
				msgs, _ := orders(10)
				allAcked(t, r.crowd(f, msgs))
				<-<-hidden
				require.True(t, r.requireAppliedOrParked(msgs)["A-5"])
				for _, letter := range r.deadLetters() {
					require.ErrorContains(t, r.store.Replay(t.Context(), letter.ID), "would be skipped")
				}
			})
		}
	}
}

func TestARepeatedReplayRemovesNoLetterThatCommittedEarly(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		r := newRig(t, db, middleware.Config{})
		var runs atomic.Int32
		f := r.serve(func(msg *message.Message) error {
			if runs.Add(1) == 1 {
				return oncemill.Permanent(errHandler)
			}
			return testdb.EndTx(msg.Context(), true)
		})
		f.mustAck(t, order("A"))
		replay := r.replayAll()[0]
		for range 2 {
			f.mustAck(t, replay)
			letters := r.deadLetters()
			require.Len(t, letters, 1)
			require.False(t, letters[0].Replaying)
		}
	})
}

func TestAMemberThatCommitsStrandsNoNeighbourInSilence(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		r := newRig(t, db, middleware.Config{GroupSize: 64, MaxAttempts: 2})
		f := r.serve(func(msg *message.Message) error {
			if err := r.effect(msg); err != nil || id(msg) != "A-20" {
				return err
			}
			return testdb.EndTx(msg.Context(), true)
		})
		msgs, _ := orders(40)
		allAcked(t, r.crowd(f, msgs))
		require.True(t, r.requireAppliedOrParked(msgs)["A-20"])
	})
}

// Their letters would tell an operator to finish work that is done.
func TestAMemberThatCommitsParksNoDuplicate(t *testing.T) {
	t.Parallel()
	r := newRig(t, testdb.New(t, testdb.Postgres), middleware.Config{GroupSize: 64})
	f := r.serve(func(msg *message.Message) error {
		if err := r.effect(msg); err != nil || id(msg) != "bad" {
			return err
		}
		return testdb.EndTx(msg.Context(), true)
	})
	msgs, _ := orders(40)
	lead, repeats := msgs[:10], msgs[10:]
	f.mustAck(t, repeats...)
	allAcked(t, r.crowd(f, slices.Concat(lead, repeats[:15], []*message.Message{order("bad")}, repeats[15:])))
	parked := r.requireAppliedOrParked(lead)
	require.True(t, parked["bad"])
	for _, msg := range repeats {
		require.False(t, parked[id(msg)], id(msg))
	}
}

// A redelivery would meet the record, and pass for a duplicate.
func TestTheNeighboursOfACommitAreParkedEvenDuringAShutdown(t *testing.T) {
	t.Parallel()
	r := newRig(t, testdb.New(t, testdb.Postgres), middleware.Config{GroupSize: 64, Consumers: map[string]string{"": "deduct"}})
	ctx, shutDown := context.WithCancel(t.Context())
	defer shutDown()
	handle := r.guard.Stack(func(msg *message.Message) ([]*message.Message, error) {
		if err := r.effect(msg); err != nil || id(msg) != "A-20" {
			return nil, err
		}
		defer shutDown()
		return nil, testdb.EndTx(msg.Context(), true)
	})
	deliver := func(ctx context.Context, msg *message.Message) error {
		msg = msg.Copy()
		msg.SetContext(ctx)
		_, err := handle(msg)
		return err
	}
	require.NoError(t, deliver(ctx, order("first")))
	msgs, _ := orders(40)
	nacks := make([]error, len(msgs))
	var wg sync.WaitGroup
	r.gate.Lock()
	for i, msg := range msgs {
		wg.Go(func() { nacks[i] = deliver(ctx, msg) })
		time.Sleep(3 * time.Millisecond) // so that some queue behind A-20
	}
	r.gate.Unlock()
	wg.Wait()
	for i, msg := range msgs {
		if nacks[i] != nil {
			require.NoError(t, deliver(t.Context(), msg))
		}
	}
	r.requireAppliedOrParked(msgs)
}

func (r *rig) requireAppliedOrParked(msgs []*message.Message) (parked map[string]bool) {
	r.t.Helper()
	ledger, parked := r.Ledger(), map[string]bool{}
	for _, letter := range r.deadLetters() {
		parked[letter.Key.BizID] = true
	}
	for _, msg := range msgs {
		require.LessOrEqual(r.t, ledger[id(msg)], 1)
		require.True(r.t, ledger[id(msg)] == 1 || parked[id(msg)], "%s is neither applied nor parked", id(msg))
	}
	return parked
}

// A redelivery would meet the record, and pass for a duplicate.
func TestAnEarlyCommitIsParkedEvenDuringAShutdown(t *testing.T) {
	t.Parallel()
	r := newRig(t, testdb.New(t, testdb.Postgres), middleware.Config{Consumers: map[string]string{"": "deduct"}})
	ctx, shutDown := context.WithCancel(t.Context())
	msg := order("A")
	msg.SetContext(ctx)
	_, _ = r.guard.Stack(func(msg *message.Message) ([]*message.Message, error) {
		defer shutDown()
		return nil, testdb.EndTx(msg.Context(), true)
	})(msg)
	require.Len(t, r.deadLetters(), 1)
}

func TestALetterWhoseRecordCommittedEarlyIsNotReplayedAway(t *testing.T) {
	t.Parallel()
	r := newRig(t, testdb.New(t, testdb.Postgres), middleware.Config{})
	r.serve(func(msg *message.Message) error { return testdb.EndTx(msg.Context(), true) }).mustAck(t, order("A"))
	letter := r.deadLetters()[0].ID
	require.ErrorContains(t, r.store.Replay(t.Context(), letter), "would be skipped")
	require.Zero(t, r.Count("outbox_message"))
	r.MustExec("DELETE FROM idempotent_record")
	require.NoError(t, r.store.Replay(t.Context(), letter))
}
