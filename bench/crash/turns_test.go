//go:build linux

package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
)

func TestAMoveKeepsEveryCountAtZero(t *testing.T) {
	t.Parallel()
	rep := crash(t, testenv.URL(t, testenv.RabbitMQ), testdb.URL(t, testdb.MySQL),
		"-orders 320 -kills 2 -faults 0 -lease 1s -guard group -move-to "+testenv.URL(t, testenv.RocketMQ)).require(t, 0)
	assert.True(t, rep.Ordered)
	assert.Empty(t, rep.Missed)
	assert.Equal(t, 1, rep.Faults["kill:switch"])
	assert.Equal(t, 4, rep.Faults["kill:during-switch"])
	assert.EqualValues(t, 352, rep.Move.ByOld[payments]+rep.Move.ByNew[payments])
}

func TestAMoveWithNoDrainFailsTheAudit(t *testing.T) {
	t.Parallel()
	rep := crash(t, testenv.URL(t, testenv.RocketMQ), testdb.URL(t, testdb.Postgres),
		"-orders 128 -kills 0 -faults 0 -naive -move-to "+testenv.URL(t, testenv.RabbitMQ)).require(t, exitViolation)
	assert.Positive(t, rep.Reordered)
	assert.Zero(t, rep.Lost)
}

// PostgreSQL is the broker, since it starts far sooner than the others.
func TestOnlyTheResendRestoresAWipedBroker(t *testing.T) {
	t.Parallel()
	broker := testenv.Private(t, testenv.Postgres).URL()
	const flags = "-orders 128 -kills 0 -faults 0 -guard group -wipe-broker"

	rep := crash(t, broker, testdb.URL(t, testdb.MySQL), flags).require(t, 0)
	assert.Positive(t, rep.Wipe.Resent)
	assert.False(t, rep.Ordered)

	rep = crash(t, broker, testdb.URL(t, testdb.Postgres), flags+" -naive").require(t, exitViolation)
	assert.GreaterOrEqual(t, rep.Lost, int64(2*4), "a block's orders, in both ledgers")
	assert.Zero(t, rep.Wipe.Resent)

	_, err := locateWipable(t.Context(), options{broker: broker, db: broker})
	require.ErrorContains(t, err, "nothing else uses", "the database's server")
	_, err = locateWipable(t.Context(), options{broker: "kafka://127.0.0.1:20050", db: broker})
	require.ErrorContains(t, err, "nothing else uses", "the instance that tests share")
}
