package middleware_test

import (
	"bytes"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	stock "github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/backoff"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/internal/wire/subscription"
	"github.com/oncemill/oncemill/middleware"
	"github.com/oncemill/oncemill/store"
)

// patient never parks a message, and brings a waiting one back soon.
var patient = middleware.Config{MaxAttempts: 1 << 20, MaxBackoff: 300 * time.Millisecond}

// errLater sends a message straight to the table, where it stays.
var errLater = oncemill.RetryAfter(errHandler, time.Hour)

func TestAKeyWaitsInOrderBehindAFailingMessage(t *testing.T) {
	t.Parallel()
	for name, wiring := range wirings {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			testdb.Each(t, func(t *testing.T, db *testdb.DB) {
				cfg := patient
				cfg.GroupSize = wiring.groupSize
				s, bad := newShop(t, db, cfg), failing("A1")
				wiring.add(s, bad.handler(s.rig, errHandler))
				s.publish(keyed("A", "A0"), keyed("A", "A1"), keyed("A", "A2"), keyed("A", "A1"), keyed("A", "A0"), keyed("A", "A3"))
				s.awaitWaiting(3)
				s.publish(keyed("B", "B1"))
				s.awaitEvents(oncemill.EventApplied, 2)
				require.Equal(t, []string{"A0", "B1"}, s.applied())

				bad.heal()
				s.publish(keyed("A", "A4"))
				s.awaitEvents(oncemill.EventApplied, 6)
				assert.Equal(t, []string{"A0", "B1", "A1", "A2", "A3", "A4"}, s.applied())
				assert.Equal(t, testdb.Once(s.applied()...), s.Ledger())
				s.awaitWaiting(0)
				assert.Empty(t, s.deadLetters())
			})
		})
	}
}

// A producer's second submission may have another ordering key, or none.
func TestARepeatUnderAnotherKeyDoesNotFreeTheFirst(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		cause error
		kept  oncemill.EventKind
	}{
		"waiting": {errLater, oncemill.EventWaiting},
		"held":    {oncemill.Permanent(errHandler), oncemill.EventParked},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			testdb.Each(t, func(t *testing.T, db *testdb.DB) {
				s, bad := newShop(t, db, middleware.Config{HoldKeys: true}), failing("A1")
				s.install(bad.handler(s.rig, c.cause))
				s.publish(keyed("other", "A1"))
				s.awaitEvents(c.kept, 1)
				s.publish(keyed("A", "A1"))
				s.awaitEvents(c.kept, 2)
				before := len(s.seen(oncemill.EventWaiting))
				s.publish(keyed("A", "A2"))
				testdb.Await(t, "A2 has been dealt with", func() bool { return len(s.applied())+len(s.seen(oncemill.EventWaiting)) > before })
				require.Empty(t, s.applied())

				bad.heal()
				for _, letter := range s.deadLetters() {
					require.NoError(t, s.store.Replay(t.Context(), letter.ID))
				}
				db.MustExec("UPDATE waiting_message SET due_at = 0 WHERE lease_token = 0 AND biz_id = ?", []byte("A1"))
				s.awaitEvents(oncemill.EventApplied, 2)
				s.awaitWaiting(0)
				assert.Equal(t, []string{"A1", "A2"}, s.applied())
				assert.Equal(t, testdb.Once("A1", "A2"), s.Ledger())
				assert.Empty(t, s.deadLetters())
			})
		})
	}
}

func TestAnotherProcessKeepsTheOrderAndStartsOnAQuietTopic(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		first, bad := newShop(t, db, patient), failing("A1")
		first.install(bad.handler(first.rig, errHandler))
		first.publish(keyed("A", "A1"))
		first.awaitWaiting(1)
		require.NoError(t, first.router.Close())

		second := first.next(patient)
		second.publish(keyed("A", "A2"))
		wirings["stack"].add(second, bad.handler(second.rig, errHandler))
		second.awaitWaiting(2)
		require.NoError(t, second.router.Close())
		require.Empty(t, second.Ledger())

		third := first.next(patient)
		third.install(third.effect)
		third.awaitEvents(oncemill.EventApplied, 2)
		assert.Equal(t, []string{"A1", "A2"}, third.applied())
		require.NoError(t, third.router.Close())
		assert.Zero(t, db.Count("process_run"), "each of them has ended cleanly")
	})
}

func TestAWaitingMessageComesBackAsItWasFirstDelivered(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		s := newShop(t, db, middleware.Config{})
		s.router.AddMiddleware(func(h message.HandlerFunc) message.HandlerFunc {
			return func(msg *message.Message) ([]*message.Message, error) {
				slices.Reverse(msg.Payload) // as one that decrypts would
				return h(msg)
			}
		})
		s.guard.Install(s.router)
		type sight struct {
			payload  string
			metadata message.Metadata
			delivery oncemill.Delivery
		}
		seen, first := make(chan sight, 2), firstTime()
		s.router.AddHandler("deduct", topic, s.broker.Subscriber("stock"), "deducted", s.broker.Publisher(), func(msg *message.Message) ([]*message.Message, error) {
			d, _ := oncemill.DeliveryFrom(msg.Context())
			seen <- sight{string(msg.Payload), msg.Metadata, d}
			if first("") {
				return nil, errSoon
			}
			return []*message.Message{order("out")}, nil
		})
		s.start()
		msg := keyed("\xff", "A")
		msg.Metadata.Set("binary", "\x00\xfe")
		s.publish(msg)
		s.awaitEvents(oncemill.EventApplied, 1)
		assert.Len(t, s.seen(oncemill.EventWaiting), 1)
		atFirst := <-seen
		assert.Equal(t, atFirst, <-seen)
		assert.Equal(t, 1, db.Count("outbox_message WHERE topic = ?", []byte("deducted")))
	})
}

func TestAWaitingMessageKeepsItsKeyIfTheExtractorChanges(t *testing.T) {
	t.Parallel()
	var calls atomic.Int32
	s := newShop(t, testdb.New(t, testdb.SQLite), middleware.Config{
		ID: func(*message.Message) (string, error) { return fmt.Sprint("call ", calls.Add(1)), nil },
	})
	first := firstTime()
	s.install(func(*message.Message) error {
		if first("") {
			return errSoon
		}
		return nil
	})
	s.publish(order("A"))
	s.awaitEvents(oncemill.EventApplied, 1)
	assert.Equal(t, []string{"call 1"}, s.applied())
}

func TestMiddlewareOutsideCannotDropAWaitingMessage(t *testing.T) {
	t.Parallel()
	s := newShop(t, testdb.New(t, testdb.SQLite), middleware.Config{MaxAttempts: 3})
	first := firstTime()
	s.router.AddMiddleware(func(h message.HandlerFunc) message.HandlerFunc {
		return func(msg *message.Message) ([]*message.Message, error) {
			if !first(msg.UUID) {
				return nil, nil
			}
			return h(msg)
		}
	})
	s.install(failing("A").handler(s.rig, errSoon))
	s.publish(order("A"))
	s.awaitEvents(oncemill.EventParked, 1)
	s.awaitWaiting(0)
	letter := s.deadLetters()[0]
	assert.Contains(t, letter.Error, "middleware outside the guard acked")
	assert.Equal(t, "order A", string(letter.Message.Payload))
}

func TestAttemptsOutliveTheProcess(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		cfg, bad := middleware.Config{MaxAttempts: 2}, failing("A1")
		first := newShop(t, db, cfg)
		first.install(bad.handler(first.rig, errLater))
		first.publish(keyed("A", "A1"), keyed("A", "A2"))
		first.awaitWaiting(2)
		require.NoError(t, first.router.Close())

		db.MustExec("UPDATE waiting_message SET due_at = 0, retry_at = 0 WHERE attempts = 1")
		second := first.next(cfg)
		second.install(bad.handler(second.rig, errLater))
		second.awaitEvents(oncemill.EventApplied, 1)
		assert.Len(t, second.seen(oncemill.EventHandled), 2)
		assert.Equal(t, testdb.Once("A2"), second.Ledger(), "the key moves on past a dead letter")
		assert.Equal(t, 2, second.deadLetters()[0].Attempts)
	})
}

func TestAKeyThatACrashLeftWithNoDueRowMovesOn(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		s := newShop(t, db, middleware.Config{})
		s.install(failing("A1").handler(s.rig, errLater))
		s.publish(keyed("A", "A1"), keyed("A", "A2"))
		s.awaitEvents(oncemill.EventWaiting, 2)
		db.MustExec("DELETE FROM waiting_message WHERE attempts = 1")
		s.awaitEvents(oncemill.EventApplied, 1)
		assert.Equal(t, testdb.Once("A2"), s.Ledger())
	})
}

func TestAnEarlyMessageHoldsNothingUpAndRunsOnceItsKeyHasMoved(t *testing.T) {
	t.Parallel()
	for _, early := range []error{store.ErrTooEarly, store.ErrNoRow} {
		t.Run(early.Error(), func(t *testing.T) {
			t.Parallel()
			testdb.Each(t, func(t *testing.T, db *testdb.DB) {
				// Only a wake can bring a message back, and no wake may use the second attempt.
				s := newShop(t, db, middleware.Config{MinBackoff: time.Hour, MaxAttempts: 2})
				needs := map[string]string{"SHIPPED": "PAID", "DELIVERED": "SHIPPED"}
				s.install(func(msg *message.Message) error {
					if need := needs[id(msg)]; need != "" && !slices.Contains(s.applied(), need) {
						return fmt.Errorf("ship: %w", early)
					}
					return s.effect(msg)
				})
				s.publish(keyed("A", "DELIVERED"), keyed("A", "SHIPPED"), keyed("A", "NOTED"))
				s.awaitEvents(oncemill.EventRetried, 4)
				s.publish(keyed("A", "PAID"))
				s.awaitEvents(oncemill.EventApplied, 4)
				assert.Equal(t, []string{"NOTED", "PAID", "SHIPPED", "DELIVERED"}, s.applied())
				assert.Empty(t, s.deadLetters())
			})
		})
	}
}

func TestBadMessagesDoNotFillTheWindow(t *testing.T) {
	t.Parallel()
	s := newShop(t, testdb.New(t, testdb.Postgres), middleware.Config{MinBackoff: time.Hour})
	msgs, ledger := orders(1000)
	bad := failing()
	for i := 0; i < len(msgs); i += 10 { // more than the window holds
		bad.bizIDs = append(bad.bizIDs, id(msgs[i]))
		delete(ledger, id(msgs[i]))
	}
	s.install(bad.handler(s.rig, errHandler))
	s.publish(msgs...)
	s.awaitEvents(oncemill.EventApplied, 900)
	s.awaitWaiting(100)
	assert.Equal(t, ledger, s.Ledger())
}

func TestAHungHandlerIsLeftBehindAndItsMessageParked(t *testing.T) {
	t.Parallel()
	for name, wiring := range wirings {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			kinds := []string{testdb.Postgres}
			if name == "install" {
				kinds = nil
			}
			testdb.Each(t, func(t *testing.T, db *testdb.DB) {
				s := newShop(t, db, middleware.Config{Timeout: time.Second, GroupSize: wiring.groupSize})
				wiring.add(s, func(msg *message.Message) error {
					err := s.effect(msg)
					for id(msg) == "0" && backoff.Sleep(t.Context(), 20*time.Millisecond) {
						_ = s.effect(msg) // it goes on using its transaction, beside the guard that gives that up
					}
					return err
				})
				ledger := map[string]int{}
				for i := range 200 { // the hung message's key has more than the window holds
					s.publish(keyed(fmt.Sprint(i%2), fmt.Sprint(i)))
					ledger[fmt.Sprint(i)] = 1
				}
				delete(ledger, "0")
				s.awaitEvents(oncemill.EventApplied, 199)
				assert.Equal(t, ledger, s.Ledger())
				require.Len(t, s.deadLetters(), 1)
				assert.Equal(t, "hung", s.deadLetters()[0].Reason)
			}, kinds...)
		})
	}
}

func TestHoldKeysKeepsAKeyUntilAPersonDecides(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		s, bad := newShop(t, db, middleware.Config{HoldKeys: true}), failing("A1", "B1")
		s.install(bad.handler(s.rig, oncemill.Permanent(errHandler)))
		s.publish(keyed("A", "A1"), keyed("A", "A2"))
		s.awaitEvents(oncemill.EventWaiting, 1)
		s.publish(keyed("B", "B1"), keyed("B", "B2"))
		s.awaitEvents(oncemill.EventWaiting, 2)
		letters := s.deadLetters()

		require.NoError(t, s.store.Replay(t.Context(), letters[0].ID))
		s.awaitEvents(oncemill.EventParked, 3)
		require.NoError(t, s.store.Discard(t.Context(), letters[1].ID))
		s.awaitEvents(oncemill.EventApplied, 1)
		require.Equal(t, []string{"B2"}, s.applied(), "a replay that fails again still holds its key")

		bad.heal()
		require.NoError(t, s.store.Replay(t.Context(), letters[0].ID))
		s.awaitEvents(oncemill.EventApplied, 3)
		assert.Equal(t, []string{"B2", "A1", "A2"}, s.applied())
		s.awaitWaiting(0)
	})
}

func TestReplaysRunOldestFirstAndAheadOfWhatWaits(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		first := newShop(t, db, middleware.Config{})
		first.install(func(msg *message.Message) error {
			if id(msg) == "4" {
				return errLater
			}
			return oncemill.Permanent(errHandler)
		})
		first.publish(keyed("A", "1"), keyed("A", "2"), keyed("A", "3"), keyed("A", "4"))
		first.awaitWaiting(1)
		require.NoError(t, first.router.Close())
		for _, letter := range slices.Backward(first.deadLetters()) {
			require.NoError(t, first.store.Replay(t.Context(), letter.ID))
		}
		db.MustExec("UPDATE waiting_message SET due_at = 0, retry_at = 0 WHERE letter_id = 0")

		second := first.next(middleware.Config{})
		second.install(second.effect)
		second.awaitEvents(oncemill.EventApplied, 4)
		assert.Equal(t, []string{"1", "2", "3", "4"}, second.applied())
		assert.Empty(t, second.deadLetters())
		assert.Zero(t, db.Count("outbox_message"), "nothing goes through the broker")
	})
}

func TestAReplayWakesAHandlerThatHasOnlyTheStack(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		first := newShop(t, db, middleware.Config{})
		wirings["stack"].add(first, func(*message.Message) error { return oncemill.Permanent(errHandler) })
		first.publish(keyed("A", "1"), keyed("A", "2"))
		first.awaitEvents(oncemill.EventParked, 2)
		require.NoError(t, first.router.Close())
		for _, letter := range slices.Backward(first.deadLetters()) {
			require.NoError(t, first.store.Replay(t.Context(), letter.ID))
		}

		second := first.next(middleware.Config{})
		wirings["stack"].add(second, second.effect)
		second.relayTo(func(topic string, msg *message.Message) error { return second.broker.Publisher().Publish(topic, msg) })
		second.awaitEvents(oncemill.EventApplied, 2)
		assert.Equal(t, []string{"1", "2"}, second.applied())
		second.awaitWaiting(0)
	})
}

func TestAMessageTooLargeForAStatementWaitsAndIsReplayed(t *testing.T) {
	t.Parallel()
	t.Run("mariadb", func(t *testing.T) { // which takes 16 MiB by default
		db := testdb.New(t, testdb.MySQL)
		s, msg := newShop(t, db, middleware.Config{MaxAttempts: 2}), order("A")
		msg.Payload = bytes.Repeat([]byte("16 bytes of text"), 1<<20)
		var tries atomic.Int32
		s.install(func(got *message.Message) error {
			if tries.Add(1) <= 2 || !bytes.Equal(msg.Payload, got.Payload) {
				return errSoon
			}
			return s.effect(got)
		})
		s.publish(msg)
		s.awaitEvents(oncemill.EventParked, 1)
		require.Len(t, s.seen(oncemill.EventWaiting), 1)
		require.Equal(t, 1, db.Count("dead_letter WHERE split_bytes IS NOT NULL"))
		require.NoError(t, s.store.Replay(t.Context(), s.deadLetters()[0].ID))
		s.awaitEvents(oncemill.EventApplied, 1)
		assert.Zero(t, db.Count("dead_letter_part"))
	})
}

func TestThePrunerSparesTheRecordOfAWaitingMessage(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		s, bad := newShop(t, db, middleware.Config{}), failing("A")
		s.install(bad.handler(s.rig, errLater))
		s.publish(order("A"))
		s.awaitWaiting(1)
		bad.heal()
		s.publish(order("A"), order("B"))
		s.awaitEvents(oncemill.EventApplied, 2)
		testdb.Await(t, "B is pruned", func() bool { return must(engine.Of(s.store).Prune(t.Context(), 0, false)) > 0 })

		db.MustExec("UPDATE waiting_message SET due_at = 0 WHERE id > 0")
		s.awaitWaiting(0)
		assert.Equal(t, testdb.Once("A", "B"), s.Ledger())
	})
}

func TestInstallGivesAForeignSubscriberAWayBackIn(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		r, bad := newRigWith(t, db, patient), failing("A1")
		foreign := gochannel.NewGoChannel(gochannel.Config{BlockPublishUntilSubscriberAck: true}, nil)
		r.router.AddMiddleware(stock.CorrelationID)
		r.guard.Install(r.router)
		r.router.AddHandler("deduct", topic, foreign, "deducted", foreign, func(msg *message.Message) ([]*message.Message, error) {
			return []*message.Message{order("after " + id(msg))}, bad.handler(r, errHandler)(msg)
		})
		r.start()
		for _, msg := range []*message.Message{keyed("A", "A1"), keyed("A", "A2"), keyed("B", "B1")} {
			require.NoError(t, foreign.Publish(topic, msg))
		}
		require.Equal(t, []string{"B1"}, r.applied())
		bad.heal()
		r.awaitEvents(oncemill.EventApplied, 3)
		assert.Equal(t, []string{"B1", "A1", "A2"}, r.applied())
		assert.Equal(t, 3, db.Count("outbox_message WHERE topic = ?", []byte("deducted")))
	})
}

func TestInstallLetsAHandlerBehindAForeignSubscriberFinish(t *testing.T) {
	t.Parallel()
	r, f := newRigWith(t, testdb.New(t, testdb.SQLite), middleware.Config{}), newFeed()
	entered := make(chan struct{})
	r.guard.Install(r.router)
	r.router.AddConsumerHandler("deduct", topic, f, func(msg *message.Message) error {
		close(entered)
		<-f.ctx.Done()
		return r.effect(msg)
	})
	r.start()
	acked := f.send(order("A"))
	<-entered
	require.NoError(t, r.router.Close())
	assert.True(t, <-acked)
	assert.Equal(t, testdb.Once("A"), r.Ledger())
}

func TestAShutdownGivesBackTheRowsThatItHasLeased(t *testing.T) {
	t.Parallel()
	s := newShop(t, testdb.New(t, testdb.Postgres), middleware.Config{})
	first, entered := firstTime(), make(chan struct{})
	s.router.AddMiddleware(func(h message.HandlerFunc) message.HandlerFunc {
		return func(msg *message.Message) ([]*message.Message, error) {
			if first("") {
				return h(msg)
			}
			close(entered)
			<-subscription.ArrivalFrom(msg.Context()).Closing.Done()
			return h(msg)
		}
	})
	s.install(func(*message.Message) error { return errSoon })
	s.publish(order("A"))
	<-entered
	require.NoError(t, s.router.Close())
	assert.Equal(t, 1, s.Count("waiting_message WHERE lease_token = 0 AND attempts = 1"))
}
