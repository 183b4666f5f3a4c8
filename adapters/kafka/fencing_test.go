package kafka_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/adapters/kafka"
	"github.com/oncemill/oncemill/internal/testkit/adaptertest"
)

// The requests of a transaction that follow its outputs, by their protocol numbers.
const (
	txnOffsetCommit = 28
	endTxn          = 26
)

// tap shows a test each request of a client, so that it can stop a transaction at an exact step.
type tap struct {
	// before may block. If it returns false, the request is sent but its answer is lost.
	before func(apiKey int) bool
}

func (d tap) option() kafka.Option {
	return kafka.WithSaramaConfig(func(sc *sarama.Config) { sc.Net.Proxy.Enable, sc.Net.Proxy.Dialer = true, d })
}

func (d tap) Dial(network, addr string) (net.Conn, error) {
	conn, err := net.Dial(network, addr)
	if err != nil {
		return nil, err
	}
	return tappedConn{conn, d}, nil
}

type tappedConn struct {
	net.Conn
	tap
}

// Write relies on sarama writing a request whole: four bytes of length, then the number.
func (c tappedConn) Write(request []byte) (int, error) {
	if c.before(int(binary.BigEndian.Uint16(request[4:]))) {
		return c.Conn.Write(request)
	}
	_, _ = c.Conn.Write(request)
	_, _ = c.Read(make([]byte, 1))
	_ = c.Close()
	return 0, net.ErrClosed
}

func init() {
	// It copies, and hangs for good before the third request of the given kind.
	children["copier"] = func(args []string) error {
		url, in, out, group, instance := args[0], args[1], args[2], args[3], args[4]
		step, _ := strconv.Atoi(args[5])
		var seen atomic.Int32
		hang := tap{func(apiKey int) bool {
			if apiKey == step && seen.Add(1) == 3 {
				fmt.Fprintln(os.Stdout, "hanging")
				select {}
			}
			return true
		}}
		short := kafka.WithSaramaConfig(func(sc *sarama.Config) { sc.Producer.Transaction.Timeout, _ = time.ParseDuration(args[6]) })
		p := &pipeline{out: out}
		return kafka.Process(context.Background(), adapters.Config{URL: url, MaxInFlight: 8},
			kafka.Processor{Topic: in, Group: group, Instance: instance, Handler: p.copy}, hang.option(), short)
	}
}

func (p *pipeline) killAt(t *testing.T, step int, transactionTimeout string) {
	t.Helper()
	c := startChild(t, "copier", p.target.URL+"?session_timeout=6s", p.in, p.out, p.group, "a", strconv.Itoa(step), transactionTimeout)
	c.await(t, "hanging")
	c.kill()
}

func TestProcessKilledMidTransactionAndRestarted(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, sharedTarget(t))
	p.feed(t, 200)
	// The timeout is beyond the test's patience, so only the successor can end these transactions.
	p.killAt(t, txnOffsetCommit, "10m")
	p.killAt(t, endTxn, "10m")

	p.start(t, "a", p.copy)
	p.audit(t)
	assert.Error(t, exactlyOnce(p.outputs(t, sarama.ReadUncommitted), p.fed), "the kills left no aborted outputs")

	// Our own subscriber reads committed records only.
	messages := adaptertest.Subscribe(t, p.broker, p.out, p.group+"-reader")
	var ids []string
	for len(ids) < p.fed {
		if id := adaptertest.Receive(t, messages).UUID; !strings.HasPrefix(id, "end") {
			ids = append(ids, id)
		}
	}
	assert.NoError(t, exactlyOnce(ids, p.fed))
}

// The dead instance's offsets are pending, and the heir must wait to learn their fate.
func TestProcessKilledAndNeverRestarted(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, sharedTarget(t))
	p.feed(t, 200)
	p.killAt(t, endTxn, "9s")
	p.start(t, "b", p.copy)
	p.audit(t)
	assert.Error(t, exactlyOnce(p.outputs(t, sarama.ReadUncommitted), p.fed), "the kill left no aborted outputs")
}

// gate holds up whoever passes it, until it is opened.
type gate struct {
	reached, opened chan struct{}
	reach, open     func()
}

func newGate() *gate {
	g := &gate{reached: make(chan struct{}), opened: make(chan struct{})}
	g.reach = sync.OnceFunc(func() { close(g.reached) })
	g.open = sync.OnceFunc(func() { close(g.opened) })
	return g
}

func (g *gate) pass() {
	g.reach()
	<-g.opened
}

func (g *gate) at(step int) kafka.Option {
	return tap{func(apiKey int) bool {
		if apiKey == step {
			g.pass()
		}
		return true
	}}.option()
}

func TestFencedInstanceStops(t *testing.T) {
	t.Parallel()
	for name, step := range map[string]int{"InTheHandler": -1, "BeforeItsOffsets": txnOffsetCommit, "BeforeItsCommit": endTxn} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p, g := newPipeline(t, sharedTarget(t)), newGate()
			defer g.open()
			p.feed(t, 50)
			cfg := p.target.Config(func(cfg *adapters.Config) { cfg.CloseTimeout = adaptertest.Patience })
			old := p.startWith(t, cfg, "a", func(msg *message.Message, out message.Publisher) error {
				if step < 0 {
					defer g.pass()
				}
				return p.copy(msg, out)
			}, g.at(step))
			adaptertest.Await(t, g.reached, "the old instance to get under way")

			successor := p.start(t, "a", p.copy)
			p.awaitOutputs(t, p.fed)
			g.open()
			require.ErrorIs(t, old.wait(t), kafka.ErrFenced)

			p.feed(t, 50)
			p.audit(t)
			assert.NoError(t, successor.stop(t), "the old instance fenced its successor")
		})
	}
}

func TestIdleFencedInstanceStops(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, sharedTarget(t))
	old := p.start(t, "a", p.copy)
	awaitMembers(t, p.target, p.group, 1)
	p.start(t, "a", p.copy)
	require.ErrorIs(t, old.wait(t), kafka.ErrFenced)
}

// The group has given up on an instance that still holds outputs. Nobody has
// taken its transactional id, so only the group's generation can stop its commit.
func TestInstanceThatLostItsPartitionsCommitsNothing(t *testing.T) {
	t.Parallel()
	p, g := newPipeline(t, sharedTarget(t)), newGate()
	defer g.open()
	p.feed(t, 50)
	slow := p.start(t, "a", func(msg *message.Message, out message.Publisher) error {
		defer g.pass()
		return p.copy(msg, out)
	})
	adaptertest.Await(t, g.reached, "the slow instance to get under way")

	groups, err := admin(t, p.target).DescribeConsumerGroups([]string{p.group})
	require.NoError(t, err)
	for _, member := range groups[0].Members {
		_, err = admin(t, p.target).RemoveMemberFromConsumerGroup(p.group, []string{*member.GroupInstanceId})
		require.NoError(t, err)
	}
	other := p.start(t, "b", p.copy)
	p.awaitOutputs(t, p.fed)
	g.open()

	// It is not fenced: it rejoins, and carries on alone.
	awaitMembers(t, p.target, p.group, 2)
	require.NoError(t, other.stop(t))
	p.feed(t, 50)
	p.audit(t)
	assert.Error(t, exactlyOnce(p.outputs(t, sarama.ReadUncommitted), p.fed), "the slow instance never tried to commit")
	assert.NoError(t, slow.stop(t))
}

// To the producer this looks like being fenced, but nobody has taken its place.
func TestTransactionThatTimedOutIsDoneAgain(t *testing.T) {
	t.Parallel()
	p, g := newPipeline(t, sharedTarget(t)), newGate()
	defer g.open()
	p.feed(t, 50)
	short := kafka.WithSaramaConfig(func(sc *sarama.Config) { sc.Producer.Transaction.Timeout = 5 * time.Second })
	running := p.start(t, "a", p.copy, g.at(endTxn), short)
	adaptertest.Await(t, g.reached, "the first commit")
	// A committed read gets to the end only once the broker has aborted the transaction.
	require.Empty(t, p.outputs(t, sarama.ReadCommitted))

	g.open()
	p.audit(t)
	assert.NoError(t, running.stop(t))
}

func TestCommitWhoseAnswerIsLostIsNotRepeated(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, sharedTarget(t))
	p.feed(t, 100)
	// Once sarama has run out of retries, the doubt reaches Process.
	fewRetries := kafka.WithSaramaConfig(func(sc *sarama.Config) { sc.Producer.Transaction.Retry.Max = 3 })
	var commits atomic.Int32
	running := p.start(t, "a", p.copy, fewRetries, tap{func(apiKey int) bool {
		return apiKey != endTxn || commits.Add(1) > 4
	}}.option())
	p.audit(t)
	assert.Greater(t, commits.Load(), int32(4))
	assert.NoError(t, running.stop(t))
}
