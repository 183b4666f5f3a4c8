package kafka

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/IBM/sarama"
)

// producer is a sarama producer that many callers can wait on, each under its own context.
type producer struct {
	sarama.AsyncProducer

	client   *client
	relaying sync.WaitGroup
	// broken is set by a failure that leaves sarama in a bad way: a circuit
	// breaker that stays open for ten seconds, or a backlog of doomed records.
	broken atomic.Bool
}

// result is the broker's answer about one record.
type result struct {
	rec *sarama.ProducerMessage
	err error
}

func (c *config) newProducer(ctx context.Context, adjust func(*sarama.Config)) (*producer, error) {
	cl, err := c.newClient(adjust)
	if err != nil {
		return nil, err
	}
	// A cluster that replaces this one may give our producer id to someone else,
	// and would then confirm our records as repeats of theirs, without storing them.
	cl.stayInOneCluster()
	p := &producer{client: cl}
	err = cl.during(ctx, func() (err error) {
		// Without a list of live brokers, sarama would ask only the first address for an id.
		if _, err = cl.Controller(); err == nil {
			p.AsyncProducer, err = sarama.NewAsyncProducerFromClient(cl.Client)
		}
		return err
	})
	if p.AsyncProducer == nil {
		cl.close()
		return nil, err
	}
	p.relaying.Go(func() {
		for rec := range p.Successes() {
			answer(rec, nil)
		}
	})
	p.relaying.Go(func() {
		for failure := range p.Errors() {
			if !isRefusal(failure.Err) && !errors.Is(failure.Err, sarama.ErrTopicAuthorizationFailed) {
				p.broken.Store(true)
			}
			answer(failure.Msg, failure.Err)
		}
	})
	if err != nil {
		p.close()
		return nil, err
	}
	return p, nil
}

func oneRecordPerBatch(sc *sarama.Config) {
	flush := &sc.Producer.Flush
	flush.Bytes, flush.Messages, flush.Frequency, flush.MaxMessages = 0, 0, 0, 1
}

func answer(rec *sarama.ProducerMessage, err error) {
	// sarama also reports on markers of its own, for which nobody waits.
	if results, ok := rec.Metadata.(chan result); ok {
		results <- result{rec, err}
	}
}

// send returns once the broker has taken or refused each record, with the
// refused ones. It returns at the first failure of any other kind.
func (p *producer) send(ctx context.Context, recs []*sarama.ProducerMessage) (refused []result, err error) {
	// With room for every answer, a caller that has left holds nobody up.
	results := make(chan result, len(recs))
	for pending := len(recs); pending > 0; {
		var input chan<- *sarama.ProducerMessage
		var next *sarama.ProducerMessage
		if len(recs) > 0 {
			input, next = p.Input(), recs[0]
			next.Metadata = results
		}
		select {
		case input <- next:
			recs = recs[1:]
		case r := <-results:
			pending--
			if isRefusal(r.err) {
				refused = append(refused, r)
			} else if r.err != nil {
				return nil, r.err
			}
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return refused, nil
}

// close fails what is still unanswered. No send may be running.
func (p *producer) close() {
	p.client.cut()
	p.AsyncClose()
	p.relaying.Wait()
	p.client.close()
}
