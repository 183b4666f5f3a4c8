package kafka

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/IBM/sarama"
)

const (
	// Sessions start at least this far apart, because each makes the whole group rebalance.
	minRejoinDelay = 200 * time.Millisecond
	maxRejoinDelay = 3 * time.Second
	// In an outage every partition fails several times a second.
	warnEvery = 5 * time.Second
)

// member is one member of a consumer group, on one topic.
type member struct {
	conn  *conn
	topic string
	link  *link
	group sarama.ConsumerGroup
	log   *slog.Logger

	mu     sync.Mutex
	warned time.Time
}

func (c *conn) newMember(ctx context.Context, topic, group string, adjust func(*sarama.Config)) (*member, error) {
	m := &member{conn: c, topic: topic, log: c.cfg.Logger.With("topic", topic, "group", group)}
	if err := m.ensureTopic(ctx); err != nil {
		return nil, err
	}
	var err error
	m.link, err = c.cfg.newLink(func(sc *sarama.Config) {
		sc.ChannelBufferSize = min(sc.ChannelBufferSize, c.cfg.MaxInFlight)
		adjust(sc)
	})
	if err != nil {
		return nil, err
	}
	if m.group, err = sarama.NewConsumerGroupFromClient(group, m.link.Client); err != nil {
		m.link.close()
		return nil, err
	}
	return m, nil
}

// ensureTopic asks the broker, because the topic may have been deleted.
func (m *member) ensureTopic(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, m.conn.cfg.ConnectTimeout)
	defer cancel()
	m.conn.ready.Delete(m.topic)
	return m.conn.ensureTopic(ctx, m.topic, m.conn.cfg.AutoCreate)
}

// run calls session until ctx ends, and then leaves the group. It shows
// observe every error, of the sessions and of sarama's background work.
func (m *member) run(ctx context.Context, session func() error, observe func(error)) error {
	report := func(err error) {
		observe(err)
		m.warn(err)
	}
	var reporting sync.WaitGroup
	reporting.Go(func() {
		for err := range m.group.Errors() {
			report(err)
		}
	})
	defer reporting.Wait()
	defer m.link.close()

	for delay := minRejoinDelay; ctx.Err() == nil; {
		start := time.Now()
		err := session()
		if ctx.Err() != nil {
			break
		}
		if err == nil {
			delay = minRejoinDelay
		} else {
			report(err)
			delay = min(2*delay, maxRejoinDelay)
		}
		if isAny(err, sarama.ErrUnknownTopicOrPartition) {
			_ = m.ensureTopic(ctx) // If this fails, so does the next session, which says why.
		}
		pause(ctx, delay-time.Since(start))
	}
	return m.group.Close()
}

// consume takes part in one generation of the group. It calls claim for each
// assigned partition, and ends as soon as one of those calls returns.
func (m *member) consume(ctx context.Context, claim claimFunc) error {
	return m.group.Consume(ctx, []string{m.topic}, claim)
}

func (m *member) warn(err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if time.Since(m.warned) >= warnEvery {
		m.warned = time.Now()
		m.log.Warn("kafka consumer met an error", "error", err)
	}
}

// claimFunc implements [sarama.ConsumerGroupHandler].
type claimFunc func(sarama.ConsumerGroupSession, sarama.ConsumerGroupClaim) error

func (claimFunc) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (claimFunc) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (f claimFunc) ConsumeClaim(s sarama.ConsumerGroupSession, c sarama.ConsumerGroupClaim) error {
	return f(s, c)
}
