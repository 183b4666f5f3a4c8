package kafka

import (
	"context"
	"sync"

	"github.com/IBM/sarama"
)

// lazyProducer lends one producer to all callers. It connects on first use, so a program
// that only consumes needs no right to write, and replaces a broken producer
// without failing the calls that are still using it.
type lazyProducer struct {
	cfg    *config
	adjust func(*sarama.Config)
	// current is a lock that a context can give up on. Its value may be nil.
	current  chan *sharedProducer
	retiring sync.WaitGroup
}

type sharedProducer struct {
	*producer

	users sync.WaitGroup
}

func newLazyProducer(cfg *config, adjust func(*sarama.Config)) *lazyProducer {
	l := &lazyProducer{cfg: cfg, adjust: adjust, current: make(chan *sharedProducer, 1)}
	l.current <- nil
	return l
}

// send is [producer.send] on a sound producer.
func (l *lazyProducer) send(ctx context.Context, recs []*sarama.ProducerMessage) ([]result, error) {
	p, err := l.acquire(ctx)
	if err != nil {
		return nil, err
	}
	defer p.users.Done()
	return p.send(ctx, recs)
}

func (l *lazyProducer) acquire(ctx context.Context) (*sharedProducer, error) {
	var p *sharedProducer
	select {
	case p = <-l.current:
		defer func() { l.current <- p }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if p != nil && p.broken.Load() {
		l.retire(p)
		p = nil
	}
	if p == nil {
		fresh, err := l.cfg.newProducer(ctx, l.adjust)
		if err != nil {
			return nil, err
		}
		p = &sharedProducer{producer: fresh}
	}
	p.users.Add(1)
	return p, nil
}

func (l *lazyProducer) retire(p *sharedProducer) {
	l.retiring.Go(func() {
		p.users.Wait()
		p.close()
	})
}

func (l *lazyProducer) close() {
	if p := <-l.current; p != nil {
		l.retire(p)
	}
	l.retiring.Wait()
}
