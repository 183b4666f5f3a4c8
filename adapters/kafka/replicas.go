package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/IBM/sarama"

	"github.com/oncemill/oncemill/internal/broker/driver"
)

// With these, a confirmed record is on two disks, and one node can be down.
// Kafka's own defaults are one and one.
const (
	safeReplicas = 3
	safeInSync   = 2

	minInSync       = "min.insync.replicas"
	uncleanElection = "unclean.leader.election.enable"
)

// planTopic returns the cluster's defaults for a new topic, raised as far
// towards the safe values as the cluster allows.
func (c *config) planTopic(admin sarama.ClusterAdmin, topic string) (*sarama.TopicDetail, error) {
	detail := &sarama.TopicDetail{NumPartitions: int32(c.partitions), ReplicationFactor: int16(c.replicas)}
	replicas, inSync, err := c.defaultsFor(admin, topic, detail)
	if err != nil {
		return nil, err
	}
	if c.replicas != brokersDefault {
		replicas = c.replicas
	} else if replicas < safeReplicas {
		// Asked, not counted: the list of nodes leaves out one that is down, and Kafka can still give it a replica.
		for replicas = safeReplicas; replicas > 1; replicas-- {
			detail.ReplicationFactor = int16(replicas)
			if err := admin.CreateTopic(topic, detail, true); !errors.Is(err, sarama.ErrInvalidReplicationFactor) {
				break
			}
		}
		detail.ReplicationFactor = int16(replicas)
	}
	if replicas >= safeReplicas && inSync < safeInSync {
		detail.ConfigEntries = map[string]*string{minInSync: new(strconv.Itoa(safeInSync))}
	}
	return detail, nil
}

// defaultsFor tries the creation without making anything. What the cluster
// does not tell, as when it would refuse, is less than 1.
func (c *config) defaultsFor(admin sarama.ClusterAdmin, topic string, detail *sarama.TopicDetail) (replicas, inSync int, err error) {
	controller, err := admin.Controller()
	if err != nil {
		return 0, 0, err
	}
	sc := c.sarama()
	res, err := controller.CreateTopics(sarama.NewCreateTopicsRequest(sc.Version, map[string]*sarama.TopicDetail{topic: detail}, sc.Admin.Timeout, true))
	if err != nil || res.TopicResults[topic] == nil {
		return 0, 0, err
	}
	result := res.TopicResults[topic]
	if setting := result.Configs[minInSync]; setting != nil && setting.Value != nil {
		inSync, _ = strconv.Atoi(*setting.Value)
	}
	return int(result.ReplicationFactor), inSync, nil
}

// Inspect implements [driver.Inspector]. It looks at every topic that the user may see.
func (c *conn) Inspect(ctx context.Context) (findings []driver.Finding, err error) {
	err = c.cfg.withAdmin(ctx, func(admin sarama.ClusterAdmin) error {
		nodes, _, err := admin.DescribeCluster()
		if err != nil {
			return err
		}
		topics, err := admin.DescribeTopics(nil)
		if err != nil {
			return err
		}
		wanted := min(len(nodes), safeReplicas)
		var few []string
		replicas := map[string]int{}
		for _, topic := range topics {
			if topic.IsInternal || len(topic.Partitions) == 0 {
				continue
			}
			n := len(slices.MinFunc(topic.Partitions, func(a, b *sarama.PartitionMetadata) int { return len(a.Replicas) - len(b.Replicas) }).Replicas)
			if n < wanted {
				few = append(few, fmt.Sprintf("%s (%d)", topic.Name, n))
			}
			if n > 1 {
				replicas[topic.Name] = n
			}
		}
		findings = appendFinding(findings, few,
			fmt.Sprintf("fewer than %d replicas, so losing a disk can lose confirmed messages", wanted),
			"add replicas with kafka-reassign-partitions.sh")
		more, err := inspectSettings(admin, replicas)
		findings = append(findings, more...)
		return err
	})
	return findings, err
}

// inspectSettings takes the number of replicas by topic.
func inspectSettings(admin sarama.ClusterAdmin, replicas map[string]int) (findings []driver.Finding, err error) {
	var resources []*sarama.ConfigResource
	for topic := range replicas {
		resources = append(resources, &sarama.ConfigResource{Type: sarama.TopicResource, Name: topic, ConfigNames: []string{minInSync, uncleanElection}})
	}
	results, err := admin.DescribeConfigs(resources, sarama.DescribeConfigsOptions{})
	var hidden, alone, unclean []string
	for _, result := range results {
		if result.ErrorCode == sarama.ErrTopicAuthorizationFailed {
			hidden = append(hidden, result.Name)
		}
		for _, setting := range result.Configs {
			switch {
			case setting.Name == minInSync && setting.Value == "1" && replicas[result.Name] >= safeReplicas:
				alone = append(alone, result.Name)
			case setting.Name == uncleanElection && setting.Value == "true":
				unclean = append(unclean, result.Name)
			}
		}
	}
	const alter = "kafka-configs.sh --alter --topic TOPIC --add-config "
	findings = appendFinding(findings, alone, minInSync+"=1, so a message can be confirmed while it is on one disk", alter+minInSync+"=2")
	findings = appendFinding(findings, unclean, uncleanElection+"=true, so a failover can drop confirmed messages", alter+uncleanElection+"=false")
	return appendFinding(findings, hidden, "settings that this user may not read", "grant DescribeConfigs on them"), err
}

func appendFinding(findings []driver.Finding, topics []string, fault, fix string) []driver.Finding {
	const mostNamed = 20
	if len(topics) == 0 {
		return findings
	}
	slices.Sort(topics)
	names := strings.Join(topics[:min(len(topics), mostNamed)], ", ")
	if len(topics) > mostNamed {
		names += fmt.Sprintf(" and %d more", len(topics)-mostNamed)
	}
	return append(findings, driver.Finding{Check: "topics", Detail: "topics with " + fault + ": " + names, Fix: fix})
}
