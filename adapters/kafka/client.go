package kafka

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/IBM/sarama"
)

// client is a sarama client that can be interrupted. sarama's calls take no
// context, so this type owns the sockets: once it is cut, every call
// under way or yet to come fails at once.
type client struct {
	sarama.Client

	dialer *dialer
	cut    context.CancelFunc
}

// newClient makes a client that has not connected yet.
func (c *config) newClient(adjust func(*sarama.Config)) (*client, error) {
	sc := c.sarama()
	adjust(sc)
	// It would connect before there is a client to cut.
	sc.Metadata.Full = false
	// Validated first, because a dialer of ours would hide a missing one.
	if err := sc.Validate(); err != nil {
		return nil, err
	}

	alive, cut := context.WithCancel(context.Background())
	dialer := newDialer(alive, sc, c.nodes)
	sc.Net.Proxy.Dialer, sc.Net.Proxy.Enable = dialer, true
	for _, retry := range []struct {
		backoff *func(retries, maxRetries int) time.Duration
		fixed   time.Duration
	}{
		{&sc.Metadata.Retry.BackoffFunc, sc.Metadata.Retry.Backoff},
		{&sc.Producer.Retry.BackoffFunc, sc.Producer.Retry.Backoff},
		{&sc.Producer.Transaction.Retry.BackoffFunc, sc.Producer.Transaction.Retry.Backoff},
	} {
		custom := *retry.backoff
		*retry.backoff = func(retries, maxRetries int) time.Duration {
			switch {
			case alive.Err() != nil:
				return 0
			case custom != nil:
				return custom(retries, maxRetries)
			}
			return retry.fixed
		}
	}

	inner, err := sarama.NewClient(c.addrs, sc)
	if err != nil {
		cut()
		return nil, err
	}
	dialer.dialling = func() { c.nodes.hearFrom(inner) }
	return &client{Client: inner, dialer: dialer, cut: cut}, nil
}

func (cl *client) close() {
	cl.cut()
	_ = cl.Close() // It fails only when repeated.
}

// stayInOneCluster cuts the client rather than let it connect to a second
// cluster. Call it before the client is used.
func (cl *client) stayInOneCluster() {
	var first atomic.Pointer[string]
	sc := cl.dialer.until(cl.dialer.alive, cl.dialer.watch).sc
	cl.dialer.admit = func(addr string) error {
		broker := sarama.NewBroker(addr)
		if err := broker.Open(sc); err != nil {
			return err
		}
		defer broker.Close()
		res, err := describeNodes(broker, sc)
		if err != nil {
			return err
		}
		id := clusterOf(res)
		if first.CompareAndSwap(nil, &id) || *first.Load() == id {
			return nil
		}
		cl.cut()
		return fmt.Errorf("%s is now a node of another cluster", addr)
	}
}

// during runs call, and cuts the client if ctx ends first. Then it returns ctx's error.
func (cl *client) during(ctx context.Context, call func() error) error {
	stop := context.AfterFunc(ctx, cl.cut)
	err := call()
	if !stop() {
		return ctx.Err()
	}
	return err
}
