package kafka

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/IBM/sarama"
)

// offsetsTopic is Kafka's own. The leader of each partition coordinates the groups that are stored there.
const offsetsTopic = "__consumer_offsets"

// groupState is where a group goes on in each partition, and whether it has a member.
type groupState struct {
	positions map[int32]position
	running   bool
}

// findReaders returns the groups of a topic. Kafka keeps no
// list of a topic's groups, so a group counts if it was declared, has a member that
// subscribes to the topic, or has committed an offset in it.
func findReaders(cl *client, topic string, partitions []int32) (map[string]groupState, error) {
	declared, err := declaredGroups(cl, topic)
	if err != nil {
		return nil, fmt.Errorf("read the topic %s: %w", startsTopic, err)
	}
	subscribed, err := listGroups(cl, topic)
	if err != nil {
		return nil, fmt.Errorf("list the groups: %w", err)
	}
	for group := range declared {
		subscribed[group] = listed{node: subscribed[group].node, reads: true, running: subscribed[group].running}
	}

	readers := map[string]groupState{}
	for group, found := range subscribed {
		var positions map[int32]position
		if found.node == nil {
			positions, err = committed(cl, group, topic, partitions)
		} else {
			positions, err = committedAt(found.node, cl.Config(), group, topic, partitions)
		}
		if err != nil {
			return nil, fmt.Errorf("read the offsets of the group %q: %w", group, err)
		}
		for id, at := range positions {
			if at.offset >= 0 {
				found.reads = true
			} else {
				positions[id] = declared[group].position(id)
			}
		}
		if found.reads {
			readers[group] = groupState{positions, found.running}
		}
	}
	return readers, nil
}

// declaredGroups finds none for a user who may not read their records, as a member does.
func declaredGroups(cl *client, topic string) (starts map[string]start, err error) {
	log, err := openStartLog(cl)
	if errors.Is(err, sarama.ErrUnknownTopicOrPartition) {
		return nil, nil
	}
	if err == nil {
		starts, err = log.read(topic)
	}
	if isDenied(err) {
		return nil, nil
	}
	return starts, err
}

// listed is a group as its coordinator lists it.
type listed struct {
	node *sarama.Broker
	// reads is set if the group is known to read the topic.
	reads bool
	// running is set if it has a member that may read the topic.
	running bool
}

// listGroups returns every consumer group of the cluster that this user may describe.
func listGroups(cl *client, topic string) (map[string]listed, error) {
	// A node that is down is not among the cluster's nodes, and only this shows that its groups have no coordinator.
	stored, err := cl.Partitions(offsetsTopic)
	if err == nil {
		_, err = byLeader(cl, offsetsTopic, stored)
	}
	if err != nil && !isAny(err, sarama.ErrUnknownTopicOrPartition, sarama.ErrTopicAuthorizationFailed) {
		return nil, err
	}

	groups := map[string]listed{}
	for _, node := range cl.Brokers() {
		_ = node.Open(cl.Config()) // It is open already, or the request fails with the cause.
		res, err := node.ListGroups(&sarama.ListGroupsRequest{Version: 2})
		if err == nil && res.Err != sarama.ErrNoError {
			err = res.Err
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", node.Addr(), err)
		}
		// A group that only commits offsets has no protocol. Others, such as Kafka Connect's workers, read no topic.
		maps.DeleteFunc(res.Groups, func(_, protocol string) bool { return protocol != "consumer" && protocol != "" })
		if len(res.Groups) == 0 {
			continue
		}
		described, err := node.DescribeGroups(&sarama.DescribeGroupsRequest{Version: 2, Groups: slices.Collect(maps.Keys(res.Groups))})
		if err != nil {
			return nil, fmt.Errorf("%s: %w", node.Addr(), err)
		}
		for _, g := range described.Groups {
			switch g.Err {
			case sarama.ErrGroupAuthorizationFailed:
			case sarama.ErrNoError, sarama.ErrGroupIDNotFound: // A group of Kafka 4's protocol has no description of this kind.
				// During a rebalance the members' topics are not shown.
				reads := subscribes(g, topic)
				groups[g.GroupId] = listed{node, reads, reads || (len(g.Members) > 0 && g.State != "Stable")}
			default:
				return nil, fmt.Errorf("the group %q: %w", g.GroupId, g.Err)
			}
		}
	}
	return groups, nil
}

func subscribes(group *sarama.GroupDescription, topic string) bool {
	for _, m := range group.Members {
		if meta, err := m.GetMemberMetadata(); err == nil && meta != nil && slices.Contains(meta.Topics, topic) {
			return true
		}
	}
	return false
}
