package main

import (
	"context"
	"io"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/internal/testkit/services"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
)

func testJob(t *testing.T, backend services.Name) *job {
	t.Helper()
	opts, err := parseOptions(tiny, io.Discard)
	require.NoError(t, err)
	j := newJob(opts, backend, &printer{w: io.Discard}, io.Discard)
	t.Cleanup(func() { assert.NoError(t, j.close()) })
	return j
}

func TestAudit(t *testing.T) {
	sent := []string{"a", "b"}
	assert.NoError(t, audit(sent, []string{"b", "a"}))
	// The count is right in both.
	assert.ErrorContains(t, audit(sent, []string{"a", "a"}), "1 lost and 1 doubled, and 0 others")
	assert.ErrorContains(t, audit(sent, []string{"a", "c"}), "1 lost and 0 doubled, and 1 others")
}

func TestASideThatCheatsFailsTheLedgerCheck(t *testing.T) {
	for _, backend := range databases {
		t.Run(string(backend), func(t *testing.T) {
			t.Parallel()
			testenv.URL(t, backend)
			j := testJob(t, backend)
			db, err := j.openDatabase(t.Context(), backend)
			require.NoError(t, err)
			require.NoError(t, db.makeStock(t.Context()))

			var dropped atomic.Value
			dropsOne := func(ctx context.Context, msg *message.Message) error {
				if dropped.CompareAndSwap(nil, msg.UUID); dropped.Load() == msg.UUID {
					return nil
				}
				return db.textbook(db.addEntry)(ctx, msg)
			}
			for want, cheat := range map[string]load{
				"1 lost and 0 doubled":  {to: dropsOne},
				"0 lost and 16 doubled": {to: db.unguarded(db.addEntry)},
				"stock disagree":        {to: db.textbook(db.addEntry), check: db.settleStock},
			} {
				cheat.db, cheat.inFlight = db, workers
				err := j.compare(t.Context(), comparison{"guard", cheat.side("cheat"), cheat.side("other")})
				assert.ErrorContains(t, err, want)
				assert.Equal(t, exitViolation, exitStatus(err))
				assert.False(t, j.out.headed, "a figure was reported")
				require.NoError(t, db.exec(t.Context(), "DELETE FROM ledger"))
			}
		})
	}
}

func TestATopicThatLacksAMessageFailsTheCheck(t *testing.T) {
	t.Parallel()
	testenv.URL(t, testenv.RabbitMQ)
	j := testJob(t, services.RabbitMQ)
	b, err := j.openBroker(t.Context(), defaultWindow, 0)
	require.NoError(t, err)
	topic, err := b.newTopic(t.Context())
	require.NoError(t, err)
	require.NoError(t, b.Publisher().Publish(topic, orderMessages([]string{"a", "a"})...))
	assert.ErrorIs(t, b.checkTopic(t.Context(), topic, []string{"a", "b"}, time.Minute), errLedger)
}
