package oncetest_test

import (
	"context"
	"errors"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"

	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/oncetest"
	"github.com/oncemill/oncemill/store"
)

const outside = "writes outside the guard's transaction"

type wrongHandler struct {
	want  string
	build func(kit *oncetest.Kit) message.NoPublishHandlerFunc
}

// onAnyDatabase are wrong in ways that the state or the outbox shows.
var onAnyDatabase = map[string]wrongHandler{
	"writes through the pool": {outside, func(kit *oncetest.Kit) message.NoPublishHandlerFunc {
		return func(msg *message.Message) error {
			_, err := kit.DB().ExecContext(msg.Context(), deduct)
			return err
		}
	}},
	"waits for its own row lock": {outside, func(kit *oncetest.Kit) message.NoPublishHandlerFunc {
		return func(msg *message.Message) error {
			if err := deductStock(msg); err != nil {
				return err
			}
			_, err := kit.DB().ExecContext(msg.Context(), deduct)
			return err
		}
	}},
	"sends in a transaction of its own": {outside, func(kit *oncetest.Kit) message.NoPublishHandlerFunc {
		return func(msg *message.Message) error {
			tx, err := kit.DB().BeginTx(context.Background(), nil)
			if err != nil {
				return err
			}
			return errors.Join(kit.Outbox().Publisher(tx).Publish("out", order("B")), tx.Commit(), deductStock(msg))
		}
	}},
	"commits": {"broke the guard's transaction", func(*oncetest.Kit) message.NoPublishHandlerFunc {
		return func(msg *message.Message) error {
			tx, err := store.Tx(msg.Context())
			if err != nil {
				return err
			}
			return tx.Commit()
		}
	}},
}

var onSQLite = map[string]wrongHandler{
	"hides a write from the state, and ignores its error": {"the database saw it commit", func(kit *oncetest.Kit) message.NoPublishHandlerFunc {
		return func(msg *message.Message) error {
			_, _ = kit.DB().Exec(note)
			return deductStock(msg)
		}
	}},
	"remembers what it has seen": {"the message is lost", func(*oncetest.Kit) message.NoPublishHandlerFunc {
		var seen atomic.Bool
		return func(msg *message.Message) error {
			if seen.Swap(true) {
				return nil
			}
			return deductStock(msg)
		}
	}},
	"ignores an error": {"neither the state nor the outbox changed", func(*oncetest.Kit) message.NoPublishHandlerFunc {
		return func(msg *message.Message) error {
			_ = inTx(msg, "UPDATE no_such_table SET n = 1")
			return nil
		}
	}},
	"fails": {"error: out of tea", func(*oncetest.Kit) message.NoPublishHandlerFunc {
		return func(*message.Message) error { return errors.New("out of tea") }
	}},
	"panics": {"panic: out of tea", func(*oncetest.Kit) message.NoPublishHandlerFunc {
		return func(*message.Message) error { panic("out of tea") }
	}},
	"nacks": {"nacked the message", func(*oncetest.Kit) message.NoPublishHandlerFunc {
		return func(msg *message.Message) error {
			msg.Nack()
			return deductStock(msg)
		}
	}},
}

func (w wrongHandler) isCaught(t *testing.T, cfg oncetest.Config) {
	t.Helper()
	assert.Contains(t, failureOf(t, func(tb oncetest.TB) {
		kit, state := shop(tb, cfg)
		kit.CheckConsumer(w.build(kit), order("A"), state)
	}), w.want)
}

func TestWrongHandlersOnTheEmbeddedDatabase(t *testing.T) {
	t.Parallel()
	for _, handlers := range []map[string]wrongHandler{onAnyDatabase, onSQLite} {
		for name, w := range handlers {
			t.Run(name, func(t *testing.T) { w.isCaught(t, oncetest.Config{}) })
		}
	}
}

func TestWrongHandlersOnTheUsersDatabase(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		for name, w := range onAnyDatabase {
			t.Run(name, func(t *testing.T) {
				db.MustExec("DROP TABLE IF EXISTS stock")
				db.MustExec("DROP TABLE IF EXISTS notes")
				w.isCaught(t, oncetest.Config{DB: db.DB, Dialect: db.Dialect})
			})
		}
	})
}

func TestEffectInMemoryIsCaught(t *testing.T) {
	t.Parallel()
	failure := failureOf(t, func(tb oncetest.TB) {
		emails := map[string]int{}
		oncetest.New(tb, oncetest.Config{}).CheckConsumer(func(*message.Message) error {
			emails["receipt"]++
			return nil
		}, order("A"), func() (any, error) { return emails, nil })
	})
	assert.Contains(t, failure, outside)
	assert.Contains(t, failure, `"receipt": (int) 1`)
}

func TestUnsteadyIDIsCaught(t *testing.T) {
	t.Parallel()
	var calls atomic.Int64
	for step, id := range map[string]func(*message.Message) (string, error){
		"several copies arrived at once":      func(*message.Message) (string, error) { return strconv.FormatInt(calls.Add(1), 10), nil },
		"the producer sent the message again": func(msg *message.Message) (string, error) { return "order-" + msg.UUID, nil },
	} {
		assert.Contains(t, failureOf(t, func(tb oncetest.TB) {
			kit, state := shop(tb, oncetest.Config{ID: id})
			kit.CheckConsumer(deductStock, order("A"), state)
		}), step+": the message was applied twice")
	}
}

func TestWorkThatOutlivesTheHandlerIsCaught(t *testing.T) {
	t.Parallel()
	assert.Contains(t, failureOf(t, func(tb oncetest.TB) {
		kit, _ := shop(tb, oncetest.Config{})
		// The straggler's write lands between the commit and the next read but one.
		readsSinceCommit := 0
		kit.CheckConsumer(deductStock, order("A"), func() (any, error) {
			var qty int
			err := kit.DB().QueryRow("SELECT qty FROM stock").Scan(&qty)
			if qty < 10 {
				if readsSinceCommit++; readsSinceCommit == 1 {
					kit.Exec(deduct)
				}
			}
			return qty, err
		})
	}), "after a lost ack: the state changed")
}

func TestHandlerThatHangsIsCaught(t *testing.T) {
	t.Parallel()
	assert.Contains(t, failureOf(t, func(tb oncetest.TB) {
		kit, state := shop(tb, oncetest.Config{Timeout: 50 * time.Millisecond})
		kit.CheckConsumer(func(msg *message.Message) error {
			<-msg.Context().Done()
			return msg.Context().Err()
		}, order("A"), state)
	}), "did not return within Config.Timeout")
}
