package kafka

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/IBM/sarama"
)

// link is a sarama client that can be interrupted. sarama's calls take no
// context, so a link owns the client's sockets: once it is cut, every call
// under way or yet to come fails at once.
type link struct {
	sarama.Client

	dialer *dialer
	cut    context.CancelFunc
}

// newLink makes a client that has not connected yet.
func (c *config) newLink(adjust func(*sarama.Config)) (*link, error) {
	sc := c.sarama()
	adjust(sc)
	// It would connect before there is a link to cut.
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

	client, err := sarama.NewClient(c.addrs, sc)
	if err != nil {
		cut()
		return nil, err
	}
	return &link{Client: client, dialer: dialer, cut: cut}, nil
}

func (l *link) close() {
	l.cut()
	_ = l.Close() // It fails only when repeated.
}

// stayInOneCluster cuts the link rather than let it connect to a second
// cluster. Call it before the link is used.
func (l *link) stayInOneCluster() {
	var first atomic.Pointer[string]
	sc := l.dialer.until(l.dialer.alive, l.dialer.watch).sc
	l.dialer.admit = func(addr string) error {
		broker := sarama.NewBroker(addr)
		if err := broker.Open(sc); err != nil {
			return err
		}
		defer broker.Close()
		request := sarama.NewMetadataRequest(sc.Version, nil)
		request.Topics = []string{} // nil would mean all
		res, err := broker.GetMetadata(request)
		if err != nil {
			return err
		}
		id := clusterOf(res)
		if first.CompareAndSwap(nil, &id) || *first.Load() == id {
			return nil
		}
		l.cut()
		return fmt.Errorf("%s is now a node of another cluster", addr)
	}
}

// during runs call, and cuts the link if ctx ends first. Then it returns ctx's error.
func (l *link) during(ctx context.Context, call func() error) error {
	stop := context.AfterFunc(ctx, l.cut)
	err := call()
	if !stop() {
		return ctx.Err()
	}
	return err
}
