package kafka_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/adapters/kafka"
	"github.com/oncemill/oncemill/internal/testkit/adaptertest"
)

func TestProcessDropsTheOutputsOfAFailedRun(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, sharedTarget(t))
	p.feed(t, 100)
	leaked := make(chan message.Publisher, 1)
	running := p.start(t, "a", func(msg *message.Message, out message.Publisher) error {
		if msg.UUID == "7" && countOf(msg) == 1 {
			msg.Nack()
			return nil
		}
		if err := p.copy(msg, out); err != nil {
			return err
		}
		switch {
		case msg.UUID == "20" && countOf(msg) < 3:
			msg.Payload[0] = '9'
			return errors.New("not yet")
		case msg.UUID == "41" && countOf(msg) == 1:
			leaked <- out
			panic("boom")
		}
		return nil
	})

	late := adaptertest.Await(t, leaked, "the panic")
	p.audit(t)
	assert.ErrorContains(t, late.Publish(p.out, adaptertest.Keyed("1", "k")), "has returned")
	require.NoError(t, running.stop(t))
}

func TestProcessCommitsInputsThatHaveNoOutput(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, sharedTarget(t))
	p.feed(t, 20)
	p.start(t, "a", func(*message.Message, message.Publisher) error { return nil })
	p.awaitOutputs(t, 20)
}

func TestProcessStopsAtAPermanentErrorAndResumesThere(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, sharedTarget(t))
	p.feed(t, 60)
	bad := errors.New("bad order")
	err := p.start(t, "a", func(msg *message.Message, out message.Publisher) error {
		if msg.UUID == "33" {
			return errors.Join(p.copy(msg, out), oncemill.Permanent(bad))
		}
		return p.copy(msg, out)
	}).wait(t)
	require.ErrorIs(t, err, bad)
	assert.Regexp(t, `partition \d+, offset \d+`, err.Error())

	p.start(t, "a", p.copy)
	p.audit(t)
}

func TestProcessStopsWhenItsOutputIsRefused(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, sharedTarget(t))
	small := topicWith(t, p.target, "max.message.bytes", "1000")
	p.feed(t, 1)
	err := p.start(t, "a", func(msg *message.Message, out message.Publisher) error {
		return errors.Join(p.copy(msg, out), out.Publish(small, sized("big", "k", 2000)))
	}).wait(t)
	require.ErrorIs(t, err, oncemill.ErrTooLarge)
	assert.ErrorContains(t, err, small)

	p.start(t, "b", p.copy)
	p.audit(t)
}

func TestProcessCarriesOnWhenOnlyTheBatchIsTooLarge(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, sharedTarget(t))
	p.out = topicWith(t, p.target, "max.message.bytes", "300")
	p.feed(t, 60)
	running := p.start(t, "a", p.copy, kafka.WithSaramaConfig(func(sc *sarama.Config) { sc.Producer.Flush.Frequency = poll }))
	p.audit(t)
	assert.NoError(t, running.stop(t))
}

func TestProcessThroughRebalances(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, sharedTarget(t))
	var workers sync.Map
	start := func(name string) *instance {
		return p.start(t, name, func(msg *message.Message, out message.Publisher) error {
			workers.Store(name, true)
			return p.copy(msg, out)
		})
	}
	// Input keeps coming, so that each rebalance meets transactions under way.
	feedUntilWorking := func(name string) {
		for deadline := time.Now().Add(adaptertest.Patience); ; {
			p.feed(t, 4)
			if _, ok := workers.Load(name); ok {
				return
			}
			require.True(t, time.Now().Before(deadline), "%s got no partition", name)
			time.Sleep(poll / 2)
		}
	}

	a := start("a")
	feedUntilWorking("a")
	b := start("b")
	feedUntilWorking("b")
	start("c")
	feedUntilWorking("c")
	require.NoError(t, a.stop(t))
	p.feed(t, 100)
	require.NoError(t, b.stop(t))
	p.feed(t, 100)
	p.audit(t)
}

func TestProcessChecksItsFields(t *testing.T) {
	t.Parallel()
	nothing := func(*message.Message, message.Publisher) error { return nil }
	for field, p := range map[string]kafka.Processor{
		"Processor.Topic":    {Topic: "a b", Group: "g", Instance: "i", Handler: nothing},
		"Processor.Group":    {Topic: "t", Instance: "i", Handler: nothing},
		"Processor.Instance": {Topic: "t", Group: "g", Instance: "a/b", Handler: nothing},
		"Processor.Handler":  {Topic: "t", Group: "g", Instance: "i"},
		"URL is empty":       {Topic: "t", Group: "g", Instance: "i", Handler: nothing},
	} {
		assert.ErrorContains(t, kafka.Process(context.Background(), adapters.Config{}, p), field)
	}
}

func TestProcessReturnsThoughItsHandlerNeverDoes(t *testing.T) {
	t.Parallel()
	p, g := newPipeline(t, sharedTarget(t)), newGate()
	defer g.open()
	p.feed(t, 1)
	cfg := p.target.Config(func(cfg *adapters.Config) { cfg.CloseTimeout = poll })
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error, 1)
	go func() {
		ended <- kafka.Process(ctx, cfg, kafka.Processor{Topic: p.in, Group: p.group, Instance: "a", Handler: func(msg *message.Message, out message.Publisher) error {
			defer g.pass()
			return p.copy(msg, out)
		}})
	}()
	adaptertest.Await(t, g.reached, "the handler")
	cancel()
	require.ErrorContains(t, adaptertest.Await(t, ended, "Process to return"), "handler")

	g.open()
	p.start(t, "a", p.copy)
	p.audit(t)
}

func TestProcessLetsARunningHandlerFinish(t *testing.T) {
	t.Parallel()
	p, g := newPipeline(t, sharedTarget(t)), newGate()
	defer g.open()
	p.feed(t, 1)
	cfg := p.target.Config(func(cfg *adapters.Config) { cfg.CloseTimeout = adaptertest.Patience })
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error, 1)
	go func() {
		ended <- kafka.Process(ctx, cfg, kafka.Processor{Topic: p.in, Group: p.group, Instance: "a", Handler: func(msg *message.Message, out message.Publisher) error {
			g.pass()
			assert.NoError(t, msg.Context().Err())
			return p.copy(msg, out)
		}})
	}()
	adaptertest.Await(t, g.reached, "the handler")
	cancel()
	g.open()
	require.NoError(t, adaptertest.Await(t, ended, "Process to return"))
	p.audit(t)
}
