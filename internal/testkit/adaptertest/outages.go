package adaptertest

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/adapters"
)

func testUnreachable(t *testing.T, target Target) {
	const password = "s3cret-pa55"
	proxy, url := target.Proxy(t)
	for name, fault := range map[string]func(){"cut": proxy.Cut, "frozen": proxy.Stall} {
		fault()
		cfg := target.Config(via(url))
		cfg.Username, cfg.Password, cfg.ConnectTimeout = "someone", password, time.Second
		failed := make(chan error, 1)
		go func() {
			broker, err := adapters.Open(t.Context(), cfg, target.Driver)
			if err == nil {
				_ = broker.Close()
			}
			failed <- err
		}()
		err := Await(t, failed, "Open to give up on a "+name+" connection")
		requireUnavailable(t, err)
		assert.ErrorContains(t, err, cfg.String())
		assert.NotContains(t, err.Error(), password)
	}
}

func testReconnects(t *testing.T, target Target) {
	proxy, url := target.Proxy(t)
	target.URL = url
	survive(t, target, proxy.Cut, proxy.Restore)
}

// RunRestart checks that publishers and subscribers outlive a broker that is
// killed, and that it loses nothing it had confirmed. start returns once the
// broker is back.
func RunRestart(t *testing.T, target Target, kill, start func()) {
	survive(t, target, kill, start)
}

func survive(t *testing.T, target Target, fail, mend func()) {
	broker := target.Open(t)
	topic := Topic(t, broker, group)
	sent := Numbered(60, 1)
	require.NoError(t, broker.Publisher().Publish(topic, sent[:30]...))
	messages := Subscribe(t, broker, topic, group)
	arrived := FirstArrivals(t, messages, 10)
	held := Next(t, messages)

	fail()
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	during := sent[30].Copy()
	during.SetContext(ctx)
	requireUnavailable(t, broker.Publisher().Publish(topic, during))
	held.Nack()
	mend()

	PublishEventually(t, broker, topic, sent[30:]...)
	seen := map[string]bool{}
	for _, id := range arrived {
		seen[id] = true
	}
	for len(arrived) < len(sent) {
		if id := Receive(t, messages).UUID; !seen[id] {
			seen[id] = true
			arrived = append(arrived, id)
		}
	}
	assert.Equal(t, sent.IDs(), arrived)
}

// A broker that keeps its connections open and says nothing holds up neither
// Publish past its deadline nor Close.
func testFrozenBroker(t *testing.T, target Target) {
	proxy, url := target.Proxy(t)
	broker, err := adapters.Open(t.Context(), target.Config(via(url)), target.Driver)
	require.NoError(t, err)
	t.Cleanup(func() {
		proxy.Restore()
		_ = broker.Close()
	})
	topic := Topic(t, broker, group)
	require.NoError(t, broker.Publisher().Publish(topic, Keyed("before", "k")))
	Receive(t, Subscribe(t, broker, topic, group))

	proxy.Stall()
	ctx, cancel := context.WithTimeout(t.Context(), quiet)
	defer cancel()
	// Enough to fill the socket's buffers, so that the write itself blocks.
	batch := Numbered(40, 40)
	for _, msg := range batch {
		msg.Payload = noise(500_000)
		msg.SetContext(ctx)
	}
	result := make(chan error, 1)
	go func() { result <- broker.Publisher().Publish(topic, batch...) }()
	err = Await(t, result, "Publish to honour its deadline")
	requireUnavailable(t, err)
	require.ErrorIs(t, err, context.DeadlineExceeded)

	// Close may well report the frozen connection; it only has to return.
	go func() { result <- broker.Close() }()
	_ = Await(t, result, "Close")
}
