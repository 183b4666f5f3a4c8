package kafka

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/IBM/sarama"

	"github.com/oncemill/oncemill/internal/backoff"
)

const (
	// Sessions start at least this far apart, because each makes the whole group rebalance.
	minRejoinDelay = 200 * time.Millisecond
	maxRejoinDelay = 3 * time.Second
	// joinMargin is how long a rebalance may take beyond the wait for handlers.
	joinMargin = 10 * time.Second
	// In an outage every partition fails several times a second.
	warnEvery = 5 * time.Second
)

// member is one member of a consumer group, on one topic.
type member struct {
	conn   *conn
	topic  string
	name   string // of the group
	client *client
	// seed is the connection on which the client first learns the cluster's nodes. After
	// that sarama leaves it open, though it needs it again only if it loses them all.
	seed        *sarama.Broker
	groupClient *groupClient
	group       sarama.ConsumerGroup
	log         *slog.Logger

	mu     sync.Mutex
	warned time.Time
}

func (c *conn) newMember(ctx context.Context, topic, group string, adjust func(*sarama.Config)) (*member, error) {
	m := &member{conn: c, topic: topic, name: group, log: c.cfg.Logger.With("topic", topic, "group", group)}
	if err := m.ensureTopic(ctx); err != nil {
		return nil, err
	}
	partitions := &partitionWatch{topic: topic}
	var err error
	if m.client, err = c.cfg.newClient(func(sc *sarama.Config) {
		// The answer to a join comes only when the other members' handlers have finished.
		if sc.Net.ReadTimeout == sarama.NewConfig().Net.ReadTimeout {
			sc.Net.ReadTimeout = max(sc.Net.ReadTimeout, min(c.cfg.CloseTimeout, time.Hour)+joinMargin)
		}
		if len(c.cfg.edits) == 0 {
			// Only an edit could have taken the registry, to read it.
			sc.MetricRegistry = noMetrics{sc.MetricRegistry}
		}
		partitions.interval, sc.Metadata.RefreshFrequency = sc.Metadata.RefreshFrequency, 0
		adjust(sc)
	}); err != nil {
		return nil, err
	}
	partitions.client = m.client.Client
	m.seed, m.groupClient = m.client.LeastLoadedBroker(), newGroupClient(m.client.Client, partitions)
	if m.group, err = sarama.NewConsumerGroupFromClient(group, m.groupClient); err != nil {
		m.client.close()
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
	var background sync.WaitGroup
	background.Go(func() { m.groupClient.partitions.run(ctx) })
	background.Go(func() {
		for err := range m.group.Errors() {
			report(err)
		}
	})
	defer background.Wait()
	defer m.client.close()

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
			delay = backoff.Double(delay, maxRejoinDelay)
		}
		if isAny(err, sarama.ErrUnknownTopicOrPartition) {
			_ = m.ensureTopic(ctx) // If this fails, so does the next session, which says why.
		}
		backoff.Sleep(ctx, delay-time.Since(start))
	}
	return m.group.Close()
}

// consume takes part in one generation of the group. It calls readPartition for each
// assigned partition, and ends as soon as one of those calls returns.
func (m *member) consume(ctx context.Context, readPartition partitionFunc) error {
	ctx, end := context.WithCancel(ctx)
	defer end()
	g := &generation{member: m, readPartition: readPartition, end: end}
	if err := m.group.Consume(ctx, []string{m.topic}, g); err != nil {
		if ctx.Err() == nil {
			// sarama would go on dialling a coordinator that does not answer.
			_ = m.client.RefreshCoordinator(m.name)
		}
		return err
	}
	return g.failure
}

// cursors returns where the group goes on in each partition.
func (m *member) cursors(ctx context.Context, partitions []int32) (map[int32]cursor, error) {
	// sarama has just read them too, but does not show them.
	positions, err := committed(m.client, m.name, m.topic, partitions)
	if err != nil {
		return nil, fmt.Errorf("read the group's offsets: %w", err)
	}
	declared := sync.OnceValues(func() (start, error) { return m.declaredStart(ctx) })
	// For Process a commit would cost a transaction for each partition.
	autoCommit := m.client.Config().Consumer.Offsets.AutoCommit.Enable
	cursors := make(map[int32]cursor, len(positions))
	for id, at := range positions {
		uncommitted := at.offset < 0
		if uncommitted {
			first, err := declared()
			if err != nil {
				return nil, fmt.Errorf("read the group's start in the topic %s: %w", startsTopic, err)
			}
			at = first.position(id)
		}
		cursors[id] = cursor{position: at, commitFirst: uncommitted && autoCommit}
	}
	return cursors, nil
}

// committed returns a group's positions.
func committed(cl *client, group, topic string, partitions []int32) (map[int32]position, error) {
	coordinator, err := cl.Coordinator(group)
	if err != nil {
		return nil, err
	}
	return committedAt(coordinator, cl.Config(), group, topic, partitions)
}

func committedAt(coordinator *sarama.Broker, sc *sarama.Config, group, topic string, partitions []int32) (map[int32]position, error) {
	request := sarama.NewOffsetFetchRequest(sc.Version, group, map[string][]int32{topic: partitions})
	// It refuses while a transaction is about to move an offset.
	request.RequireStable = sc.Consumer.IsolationLevel == sarama.ReadCommitted && request.Version >= 7
	res, err := coordinator.FetchOffset(request)
	if err == nil && res.Err != sarama.ErrNoError {
		err = res.Err
	}
	if err != nil {
		return nil, err
	}
	positions := make(map[int32]position, len(partitions))
	for _, id := range partitions {
		switch block := res.GetBlock(topic, id); {
		case block == nil:
			return nil, sarama.ErrIncompleteResponse
		case block.Err != sarama.ErrNoError:
			return nil, block.Err
		default:
			positions[id] = committedPosition(block.Offset, block.Metadata)
		}
	}
	return positions, nil
}

func (m *member) warn(err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if time.Since(m.warned) >= warnEvery {
		m.warned = time.Now()
		m.log.Warn("kafka consumer met an error", "error", err)
	}
}
