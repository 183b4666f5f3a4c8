package adaptertest

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/internal/broker/driver"
	"github.com/oncemill/oncemill/internal/broker/window"
	"github.com/oncemill/oncemill/internal/testkit/testchild"
)

// A cancellation reaches the window and the adapter one after the other. This
// holds that moment still, while the adapter has read more than the window took.
func testWindowEndsFirst(t *testing.T, target Target) {
	late := target
	spec := driver.SpecOf(driver.Driver(target.Driver))
	open := spec.Open
	spec.Open = func(ctx context.Context, s driver.Settings) (driver.Conn, error) {
		conn, err := open(ctx, s)
		return lateConn{conn}, err
	}
	late.Driver = adapters.Driver(driver.New(spec))

	broker := late.Open(t, inFlight(4), patientClose)
	topic := Topic(t, broker, group)
	sent := Numbered(10, 1)
	require.NoError(t, broker.Publisher().Publish(topic, sent...))
	messages := Subscribe(t, broker, topic, group)
	Receive(t, messages)
	NackOnClosing(Next(t, messages))
	require.NoError(t, broker.Close())

	messages = Subscribe(t, target.Open(t), topic, group)
	require.Equal(t, "1", Receive(t, messages).UUID)
	assert.Equal(t, sent[2:].IDs(), FirstArrivals(t, messages, len(sent)-2))
}

// lateConn tells the adapter that a subscription has ended only well after its window has closed.
type lateConn struct{ driver.Conn }

func (c lateConn) Subscribe(ctx context.Context, topic, group string, win *window.Window) (func() error, error) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop, err := c.Conn.Subscribe(ctx, topic, group, win)
	if err != nil {
		cancel()
		return nil, err
	}
	return func() error {
		time.Sleep(quiet)
		cancel()
		return stop()
	}, nil
}

const (
	slowRole  = "slow-consumer"
	slowCount = 51
)

// ConsumerRole makes the test binary the child that [RunKilled] needs. Call it from init.
func ConsumerRole(d adapters.Driver) {
	testchild.Role(slowRole, func(args []string) error {
		broker, err := adapters.Open(context.Background(), Target{URL: args[0]}.Config(), d)
		if err != nil {
			return err
		}
		messages, err := broker.Subscriber(group).Subscribe(context.Background(), args[1])
		if err != nil {
			return err
		}
		for seen := map[string]bool{}; len(seen) < slowCount; {
			msg := <-messages
			if seen[msg.UUID] = true; msg.UUID != "5" {
				msg.Ack()
			}
		}
		testchild.Hang()
		return nil
	})
}

// RunKilled has a process hold message 5 and ack 6 to 50, kills it, and checks
// that 5 is the first to come back. The process opens childURL. beforeKill, if
// set, waits until the broker knows of the acks.
func RunKilled(t *testing.T, target Target, childURL string, beforeKill func()) {
	broker := target.Open(t)
	topic := Topic(t, broker, group)
	require.NoError(t, broker.Publisher().Publish(topic, Numbered(slowCount, slowCount)...))
	kill := testchild.Start(t, slowRole, childURL, topic)
	if beforeKill != nil {
		beforeKill()
	}
	kill()
	assert.Equal(t, "5", Receive(t, Subscribe(t, broker, topic, group)).UUID)
}
