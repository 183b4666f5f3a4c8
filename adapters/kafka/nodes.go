package kafka

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/IBM/sarama"
)

const (
	// longWait is how long a socket waits before its node is probed.
	longWait = 2 * time.Second
	// probeTimeout is how long a node may take to answer a probe.
	probeTimeout = 5 * time.Second
	// maxProbes ends the probing of an address that may be gone for good. If it
	// is dialled again, the probing starts again.
	maxProbes = 60
)

// nodeWatch finds the nodes that keep their connections open and say nothing,
// as a frozen or unreachable machine does.
//
// sarama waits 30s for each request to such a node, tries it several times, and
// meanwhile holds a lock that its requests to the healthy nodes need too. A short
// read timeout is no cure, because a live node may rightly take a minute over a
// rebalance. So a long wait starts a probe on a new connection, which a live node
// answers at once. If it does not, its sockets are closed, and dialling it fails
// until it answers again. sarama copes well with a node that is plainly down.
type nodeWatch struct {
	log *slog.Logger
	// sarama makes a configuration for the [rollCall].
	sarama func() *sarama.Config
	// seeds are the addresses in the URL.
	seeds []string
	// several is set once the cluster is known to have more than one node. With
	// nowhere else to go, it is better to keep waiting.
	several atomic.Bool

	alive  context.Context
	stop   context.CancelFunc
	probes sync.WaitGroup

	mu    sync.Mutex
	nodes map[string]*node
	// listed has every address that the cluster has given for a node, and dropped an
	// ended context for each that it gives no longer.
	listed  []string
	dropped map[string]context.Context
}

type node struct {
	// responsive ends when the node is found silent.
	responsive context.Context
	giveUp     context.CancelCauseFunc
	probing    bool
}

func newNodeWatch(c *config) *nodeWatch {
	w := &nodeWatch{log: c.Logger, sarama: c.sarama, seeds: c.addrs, nodes: map[string]*node{}, dropped: map[string]context.Context{}}
	w.several.Store(len(c.addrs) > 1)
	w.alive, w.stop = context.WithCancel(context.Background())
	return w
}

// sawNodes takes note of a list of the cluster's nodes. The second node starts the roll call.
func (w *nodeWatch) sawNodes(nodes []*sarama.Broker) {
	if len(nodes) > 1 {
		w.several.Store(true)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, node := range nodes {
		if slices.Contains(w.listed, node.Addr()) {
			continue
		}
		// At a random place, so that processes choose different witnesses.
		w.listed = slices.Insert(w.listed, rand.IntN(len(w.listed)+1), node.Addr())
		if len(w.listed) == 2 && w.alive.Err() == nil {
			w.probes.Go(w.callRoll)
		}
	}
}

// members returns the addresses of the nodes that are in the cluster, as far as is known.
func (w *nodeWatch) members() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(w.listed), func(addr string) bool { return w.dropped[addr] != nil })
}

// hearFrom takes note of the nodes that a client knows. Only the client that asked a node which is
// cut off may know that one. It does not wait, because sarama dials under locks of its own.
func (w *nodeWatch) hearFrom(client sarama.Client) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.alive.Err() == nil {
		w.probes.Go(func() { w.sawNodes(client.Brokers()) })
	}
}

// node needs w.mu.
func (w *nodeWatch) node(addr string) *node {
	n := w.nodes[addr]
	if n == nil {
		n = &node{}
		n.responsive, n.giveUp = context.WithCancelCause(context.Background())
		w.nodes[addr] = n
	}
	return n
}

// responsive returns a context that ends when the node at addr is found silent, or has left its cluster.
func (w *nodeWatch) responsive(addr string) context.Context {
	w.mu.Lock()
	defer w.mu.Unlock()
	if ended := w.dropped[addr]; ended != nil {
		return ended
	}
	return w.node(addr).responsive
}

// suspect probes the node at addr, unless that is under way.
func (w *nodeWatch) suspect(addr string, via *dialer) {
	w.mu.Lock()
	defer w.mu.Unlock()
	n := w.node(addr)
	if n.probing || w.alive.Err() != nil {
		return
	}
	n.probing = true
	w.probes.Go(func() {
		w.probeUntilItAnswers(addr, n, via)
		w.mu.Lock()
		defer w.mu.Unlock()
		n.probing = false
		if n.responsive.Err() != nil {
			delete(w.nodes, addr)
		}
	})
}

func (w *nodeWatch) probeUntilItAnswers(addr string, n *node, via *dialer) {
	for i := 0; i < maxProbes && w.isSilent(addr, via); i++ {
		if i == 0 {
			w.log.Warn("kafka node does not answer; its partitions and groups wait until it does, or until other nodes take them over", "node", addr)
		}
		if w.several.Load() {
			n.giveUp(fmt.Errorf("the node %s does not answer", addr))
		}
	}
}

// isSilent is false for a refusal too: sarama gets that at once by itself.
func (w *nodeWatch) isSilent(addr string, via *dialer) bool {
	ctx, cancel := context.WithTimeout(w.alive, probeTimeout)
	defer cancel()
	sc := via.until(ctx, nil).sc
	// A node tells its versions to anyone, as part of connecting.
	sc.ApiVersionsRequest, sc.Net.SASL.Enable = true, false
	broker := sarama.NewBroker(addr)
	if broker.Open(sc) == nil {
		_ = broker.Close() // It waits for the connecting to end.
	}
	return ctx.Err() != nil && w.alive.Err() == nil
}

func (w *nodeWatch) close() {
	w.mu.Lock()
	w.stop()
	w.mu.Unlock()
	w.probes.Wait()
}
