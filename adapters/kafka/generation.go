package kafka

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/IBM/sarama"
)

// partitionFunc handles one partition until the session's context ends. If it
// returns earlier, that ends the session.
type partitionFunc func(sarama.ConsumerGroupSession, *partition) error

// generation implements [sarama.ConsumerGroupHandler] for one session of a
// member. sarama joins, sends heartbeats and commits, and a [reader] fetches.
type generation struct {
	member        *member
	readPartition partitionFunc
	end           context.CancelFunc

	work     sync.WaitGroup
	failOnce sync.Once
	failure  error
}

// unreadable keeps sarama's consumer group from fetching: it starts no consumer
// for a partition until the client calls that partition readable.
type unreadable struct{ sarama.Client }

func (unreadable) PartitionNotReadable(string, int32) bool { return true }

// eager hides that a strategy can rebalance cooperatively. That would move
// partitions within a session, and a generation would not hear of it.
type eager struct{ sarama.BalanceStrategy }

func rebalanceEagerly(sc *sarama.Config) {
	rebalance := &sc.Consumer.Group.Rebalance
	rebalance.GroupStrategies = slices.Clone(rebalance.GroupStrategies)
	hide := func(strategy *sarama.BalanceStrategy) {
		if _, cooperative := (*strategy).(sarama.RebalanceProtocolBalanceStrategy); cooperative {
			*strategy = eager{*strategy}
		}
	}
	hide(&rebalance.Strategy)
	for i := range rebalance.GroupStrategies {
		hide(&rebalance.GroupStrategies[i])
	}
}

// ConsumeClaim is never called. See [unreadable].
func (g *generation) ConsumeClaim(sarama.ConsumerGroupSession, sarama.ConsumerGroupClaim) error {
	return sarama.ConfigurationError("this version of sarama fetches a partition that is not readable")
}

func (g *generation) Setup(session sarama.ConsumerGroupSession) error {
	assigned := session.Claims()[g.member.topic]
	if len(assigned) == 0 {
		return nil
	}
	positions, err := g.member.committed(assigned)
	if err != nil {
		return fmt.Errorf("read the group's offsets: %w", err)
	}
	r := newReader(g.member, positions, g.end)
	g.work.Go(func() { r.run(session.Context()) })
	for _, p := range r.partitions {
		g.work.Go(func() {
			defer g.end()
			if err := g.readPartition(session, p); err != nil {
				g.failOnce.Do(func() { g.failure = err })
			}
		})
	}
	return nil
}

// Cleanup holds back sarama's last commit, and the next owner, until every call of readPartition has returned.
func (g *generation) Cleanup(sarama.ConsumerGroupSession) error {
	g.work.Wait()
	return nil
}
