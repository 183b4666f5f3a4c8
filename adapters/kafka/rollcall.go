package kafka

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/IBM/sarama"

	"github.com/oncemill/oncemill/internal/backoff"
)

const (
	rollCallInterval = 5 * time.Second
	// witnesses is how many nodes are asked, beside those in the URL. One may be cut off, and one down.
	witnesses = 3
)

// rollCall finds a node that is cut off from its cluster, but not from its clients.
//
// Such a node never hears that it has been replaced. It answers fetches with nothing, keeps its
// groups' members, and tells anyone who asks that it still leads. Only the other nodes know better,
// and leave it out of their lists. The [nodeWatch] then treats it as one that is down.
type rollCall struct {
	watch *nodeWatch
	sc    *sarama.Config
	// conns has the witnesses' connections, which last from one round to the next.
	conns map[string]*sarama.Broker
}

// callRoll runs until the watch is closed.
func (w *nodeWatch) callRoll() {
	sc := w.sarama()
	sc.Net.DialTimeout, sc.Net.ReadTimeout, sc.Net.WriteTimeout = probeTimeout, probeTimeout, probeTimeout
	sc.Net.Proxy.Dialer, sc.Net.Proxy.Enable = newDialer(w.alive, sc, nil), true
	rc := &rollCall{watch: w, sc: sc, conns: map[string]*sarama.Broker{}}
	defer rc.hangUpExcept(nil)
	for backoff.Sleep(w.alive, time.Until(nextTick(rollCallInterval))) {
		w.mu.Lock()
		listed := slices.Clone(w.listed)
		w.mu.Unlock()
		var asked []string
		for i, addr := range listed {
			// Clients start from the URL's addresses, so each must get to show where it leads now.
			if i < witnesses || slices.Contains(w.seeds, addr) {
				asked = append(asked, addr)
			}
		}
		lists := rc.ask(asked)
		for _, addr := range listed {
			w.setDropped(addr, isDropped(addr, lists))
		}
	}
}

// ask returns the nodes that each witness lists. One that fails gives its place to another.
func (rc *rollCall) ask(asked []string) map[string][]string {
	rc.hangUpExcept(asked)
	answers := make([][]*sarama.Broker, len(asked))
	var asking sync.WaitGroup
	for i, addr := range asked {
		if rc.conns[addr] == nil {
			rc.conns[addr] = sarama.NewBroker(addr)
		}
		node := rc.conns[addr]
		asking.Go(func() {
			_ = node.Open(rc.sc) // It is open already, or the request fails with the cause.
			if res, err := describeNodes(node, rc.sc); err == nil {
				answers[i] = res.Brokers
			} else {
				_ = node.Close()
			}
		})
	}
	asking.Wait()

	lists := map[string][]string{}
	for i, addr := range asked {
		if len(answers[i]) == 0 {
			rc.watch.askLast(addr)
			continue
		}
		for _, node := range answers[i] {
			lists[addr] = append(lists[addr], node.Addr())
		}
		rc.watch.sawNodes(answers[i])
	}
	return lists
}

func (w *nodeWatch) askLast(addr string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.listed = append(slices.DeleteFunc(w.listed, func(other string) bool { return other == addr }), addr)
}

func (rc *rollCall) hangUpExcept(keep []string) {
	for addr, node := range rc.conns {
		if !slices.Contains(keep, addr) {
			_ = node.Close()
			delete(rc.conns, addr)
		}
	}
}

// isDropped needs all the other witnesses to agree, since one that is cut off has an old list.
// An address that answers without naming itself has become another name for some node, as DNS names do.
func isDropped(addr string, lists map[string][]string) (dropped bool) {
	if own, answered := lists[addr]; answered && !slices.Contains(own, addr) {
		return false
	}
	for witness, list := range lists {
		if witness != addr {
			if slices.Contains(list, addr) {
				return false
			}
			dropped = true
		}
	}
	return dropped
}

// setDropped closes the sockets of a node that has left its cluster, and refuses new ones until it is back.
func (w *nodeWatch) setDropped(addr string, dropped bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !dropped {
		delete(w.dropped, addr)
		return
	}
	if w.dropped[addr] != nil {
		return
	}
	w.log.Warn("kafka node is no longer in its cluster; its partitions and groups move to other nodes", "node", addr)
	cause := fmt.Errorf("the node %s is no longer in its cluster", addr)
	ended, end := context.WithCancelCause(context.Background())
	end(cause)
	w.dropped[addr] = ended
	n := w.node(addr)
	if n.giveUp(cause); !n.probing {
		delete(w.nodes, addr)
	}
}

// describeNodes asks for the cluster's id and nodes, and no topic.
func describeNodes(node *sarama.Broker, sc *sarama.Config) (*sarama.MetadataResponse, error) {
	request := sarama.NewMetadataRequest(sc.Version, nil)
	request.Topics = []string{} // nil would mean all
	return node.GetMetadata(request)
}
