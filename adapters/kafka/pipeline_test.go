package kafka_test

import (
	"context"
	"fmt"
	"log/slog"
	"strconv"
	"sync"
	"testing"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/adapters/kafka"
	"github.com/oncemill/oncemill/internal/testkit/adaptertest"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
)

const pipelineKeys = 16

type handler = func(*message.Message, message.Publisher) error

// pipeline is an input topic of numbered messages, and an output topic that
// should come to hold a copy of each.
type pipeline struct {
	target         adaptertest.Target
	broker         *adapters.Broker
	in, out, group string
	fed            int
}

func newPipeline(t *testing.T, target adaptertest.Target) *pipeline {
	t.Helper()
	broker := target.Open(t, option("partitions", "4"))
	return &pipeline{
		target: target, broker: broker, group: testenv.Name("group"),
		in: adaptertest.Topic(t, broker), out: adaptertest.Topic(t, target.Open(t, onePartition)),
	}
}

func (p *pipeline) feed(t *testing.T, n int) {
	t.Helper()
	require.NoError(t, p.broker.Publisher().Publish(p.in, adaptertest.Numbered(p.fed+n, pipelineKeys)[p.fed:]...))
	p.fed += n
}

func (p *pipeline) copy(msg *message.Message, out message.Publisher) error {
	return out.Publish(p.out, msg.Copy())
}

type instance struct {
	cancel context.CancelFunc
	ended  chan error
}

func (p *pipeline) start(t *testing.T, name string, h handler, opts ...kafka.Option) *instance {
	t.Helper()
	return p.startWith(t, p.target.Config(), name, h, opts...)
}

func (p *pipeline) startWith(t *testing.T, cfg adapters.Config, name string, h handler, opts ...kafka.Option) *instance {
	t.Helper()
	cfg.Logger = slog.New(slog.NewTextHandler(t.Output(), nil))
	ctx, cancel := context.WithCancel(context.Background())
	i := &instance{cancel: cancel, ended: make(chan error, 1)}
	var running sync.WaitGroup
	running.Go(func() {
		i.ended <- kafka.Process(ctx, cfg, kafka.Processor{Topic: p.in, Group: p.group, Instance: name, Handler: h},
			append(opts, quickRebalances)...)
	})
	t.Cleanup(func() {
		cancel()
		running.Wait()
	})
	return i
}

func (i *instance) wait(t *testing.T) error {
	t.Helper()
	return adaptertest.Await(t, i.ended, "Process to return")
}

func (i *instance) stop(t *testing.T) error {
	t.Helper()
	i.cancel()
	return i.wait(t)
}

// awaitOutputs waits until n inputs have been committed.
func (p *pipeline) awaitOutputs(t *testing.T, n int) {
	t.Helper()
	awaitCommitted(t, p.target, p.in, p.group, int64(n))
}

// outputs reads the output topic to its end, with plain sarama.
func (p *pipeline) outputs(t *testing.T, isolation sarama.IsolationLevel) []string {
	t.Helper()
	end := testenv.Name("end")
	require.NoError(t, p.broker.Publisher().Publish(p.out, adaptertest.Keyed(end, "")))
	sc := sarama.NewConfig()
	sc.Metadata.Full, sc.Consumer.IsolationLevel = false, isolation
	consumer, err := sarama.NewConsumer(addrs(p.target), sc)
	require.NoError(t, err)
	defer consumer.Close()
	partition, err := consumer.ConsumePartition(p.out, 0, sarama.OffsetOldest)
	require.NoError(t, err)
	defer partition.Close()

	var ids []string
	for {
		id := string(adaptertest.Await(t, partition.Messages(), "the end of the outputs").Value)
		if id == end {
			return ids
		}
		if _, err := strconv.Atoi(id); err == nil {
			ids = append(ids, id)
		}
	}
}

// audit waits for every input, and checks that a read_committed consumer sees
// each output once, in the order of its key.
func (p *pipeline) audit(t *testing.T) {
	t.Helper()
	p.awaitOutputs(t, p.fed)
	require.NoError(t, exactlyOnce(p.outputs(t, sarama.ReadCommitted), p.fed))
}

func exactlyOnce(ids []string, want int) error {
	var seen [pipelineKeys]int
	for _, id := range ids {
		n, _ := strconv.Atoi(id)
		if seen[n%pipelineKeys] != n/pipelineKeys {
			return fmt.Errorf("output %d is repeated or out of turn", n)
		}
		seen[n%pipelineKeys]++
	}
	if len(ids) != want {
		return fmt.Errorf("%d outputs, want %d", len(ids), want)
	}
	return nil
}

func TestTheAuditCanFail(t *testing.T) {
	t.Parallel()
	assert.NoError(t, exactlyOnce([]string{"1", "0"}, 2))
	assert.Error(t, exactlyOnce([]string{"0", "0"}, 2))
	assert.Error(t, exactlyOnce([]string{"0"}, 2))
	assert.Error(t, exactlyOnce([]string{"16", "0"}, 2))
}

func countOf(msg *message.Message) int {
	d, _ := oncemill.DeliveryFrom(msg.Context())
	return d.Count
}
