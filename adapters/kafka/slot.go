package kafka

import (
	"context"
	"sync"

	"github.com/IBM/sarama"
)

// producerSlot holds a shared producer. It connects on first use, so a program
// that only consumes needs no right to write, and replaces a broken producer
// without failing the calls that are still using it.
type producerSlot struct {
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

func newProducerSlot(cfg *config, adjust func(*sarama.Config)) *producerSlot {
	s := &producerSlot{cfg: cfg, adjust: adjust, current: make(chan *sharedProducer, 1)}
	s.current <- nil
	return s
}

// send is [producer.send] on a sound producer.
func (s *producerSlot) send(ctx context.Context, recs []*sarama.ProducerMessage) ([]result, error) {
	p, err := s.acquire(ctx)
	if err != nil {
		return nil, err
	}
	defer p.users.Done()
	return p.send(ctx, recs)
}

func (s *producerSlot) acquire(ctx context.Context) (*sharedProducer, error) {
	var p *sharedProducer
	select {
	case p = <-s.current:
		defer func() { s.current <- p }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if p != nil && p.broken.Load() {
		s.retire(p)
		p = nil
	}
	if p == nil {
		fresh, err := s.cfg.newProducer(ctx, s.adjust)
		if err != nil {
			return nil, err
		}
		p = &sharedProducer{producer: fresh}
	}
	p.users.Add(1)
	return p, nil
}

func (s *producerSlot) retire(p *sharedProducer) {
	s.retiring.Go(func() {
		p.users.Wait()
		p.close()
	})
}

func (s *producerSlot) close() {
	if p := <-s.current; p != nil {
		s.retire(p)
	}
	s.retiring.Wait()
}
