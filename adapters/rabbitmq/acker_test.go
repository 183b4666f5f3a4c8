package rabbitmq

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"
)

// ledger applies acks by AMQP's rules.
type ledger struct {
	amqp091.Acknowledger

	t       *testing.T
	unacked []int64
	frames  int
}

func (l *ledger) Ack(tag uint64, multiple bool) error {
	l.frames++
	require.Contains(l.t, l.unacked, int64(tag), "the broker closes a channel that acks a tag twice")
	l.unacked = slices.DeleteFunc(l.unacked, func(u int64) bool { return u == int64(tag) || multiple && u < int64(tag) })
	return nil
}

func track(t *testing.T, n int) (*acker, *ledger) {
	l := &ledger{t: t}
	a := newAcker(l, n)
	for tag := 1; tag <= n; tag++ {
		a.track(uint64(tag))
		l.unacked = append(l.unacked, int64(tag))
	}
	return a, l
}

func TestAckerAcksExactlyWhatTheHandlerDid(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		a, l := track(t, 12)
		left := slices.Clone(l.unacked)
		random.Shuffle(len(left), func(i, j int) { left[i], left[j] = left[j], left[i] })
		for len(left) > 0 {
			n := 1 + random.IntN(len(left))
			a.send(left[:n])
			left = left[n:]
			require.ElementsMatch(t, left, l.unacked, "seed %d", seed)
		}
	}
}

func TestAckerSendsARunAsOneFrame(t *testing.T) {
	a, l := track(t, 5)
	a.send([]int64{3, 1, 4, 2})
	require.Equal(t, 1, l.frames)
}
