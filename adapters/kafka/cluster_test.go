package kafka_test

import (
	"context"
	"net"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/adapters/kafka"
	"github.com/oncemill/oncemill/internal/broker/driver"
	"github.com/oncemill/oncemill/internal/testkit/adaptertest"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
)

// A frozen node is soon replaced, and leaders stay where they are put.
const threeNodes = `broker.heartbeat.interval.ms=1000
broker.session.timeout.ms=5000
transaction.abort.timed.out.transaction.cleanup.interval.ms=1000
auto.leader.rebalance.enable=false
unclean.leader.election.interval.ms=1000
`

// These share one cluster and one freeze, because three JVMs are slow to start.
func TestOnThreeNodes(t *testing.T) {
	t.Parallel()
	server := testenv.Reserve(t, testenv.Kafka.Cluster())
	server.Configure(threeNodes)
	server.Start()
	// Only the first node, which is never frozen: the tests' own clients would wait for one that is.
	first, _, _ := strings.Cut(server.URL(), ",")
	target := targetAt(first)
	// Without a timeout to end it, a wait on the frozen node outlasts the test's patience.
	target.Driver = kafka.Driver(noReadTimeout)

	t.Run("NewTopicsAreReplicated", func(t *testing.T) {
		assertReplication(t, target, adaptertest.Topic(t, target.Open(t)), 3, "2")
		assertReplication(t, target, adaptertest.Topic(t, target.Open(t, option("replication_factor", "2"))), 2, "1")
	})
	t.Run("DoctorNamesWeakTopics", func(t *testing.T) { testFindings(t, target) })
	t.Run("AMovedPartitionEndsALongPoll", func(t *testing.T) { testMovedLeader(t, target) })
	t.Run("ReplacedClusterGetsEveryRecord", func(t *testing.T) { testReplacedCluster(t, target) })

	groups, lossy := startGroups(t, target), startLossyTopic(t, target)
	halfDown := placedTopic(t, target, nil, []int32{1}, []int32{3})
	finishBursts := startBursts(t, target)
	p := newPipeline(t, target)
	running := p.start(t, "a", p.copy, noReadTimeout)
	p.feed(t, 20)
	p.awaitOutputs(t, 20)

	lastNode, err := admin(t, target).Coordinator(groupNamed(t, target, 3))
	require.NoError(t, err)
	seededByIt := target.Open(t, func(cfg *adapters.Config) { cfg.URL = "kafka://" + lastNode.Addr() })

	server.Ctl("freeze", "3")
	frozen := time.Now()
	t.Run("CheckPassesBesideAFrozenNode", func(t *testing.T) { assert.NoError(t, seededByIt.Check(t.Context())) })
	// Both wait for the node to be found silent, so they wait side by side.
	var bursts sync.WaitGroup
	bursts.Go(func() { t.Run("BurstsFollowTheLeader", finishBursts) })
	t.Run("GroupsResumeBesideAFrozenNode", func(t *testing.T) {
		groups.resume(t)
		t.Log("all groups had resumed after", time.Since(frozen))
	})
	bursts.Wait()
	t.Run("ProcessResumesBesideAFrozenNode", func(t *testing.T) {
		adaptertest.PublishEventually(t, p.target.Open(t), p.in, adaptertest.Numbered(60, pipelineKeys)[20:]...)
		p.fed = 60
		p.audit(t)
		assert.NoError(t, running.stop(t))
	})
	t.Run("NewTopicsAreReplicatedWhileANodeIsDown", func(t *testing.T) {
		assertReplication(t, target, adaptertest.Topic(t, target.Open(t)), 3, "2")
	})
	t.Run("BacklogNeedsEveryLeader", func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
		defer cancel()
		broker := target.Open(t)
		_, err := broker.Backlog(ctx, halfDown)
		require.ErrorIs(t, err, oncemill.ErrUnavailable)
		found, err := broker.Backlog(t.Context(), groups.topic)
		require.NoError(t, err)
		assert.Len(t, found, 3, "the groups of every coordinator")
	})
	t.Run("UncleanElectionSkipsNothing", func(t *testing.T) {
		lossy.loseTail(t, func() {
			server.Ctl("freeze", "2")
			server.Ctl("thaw", "3")
		})
	})
	server.Start()
	t.Run("GroupsLeaveANodeThatIsCutOff", func(t *testing.T) { testCutOff(t, server) })
}

// The node goes on answering fetches and heartbeats, and says that it still leads.
func testCutOff(t *testing.T, server *testenv.Server) {
	target := targetAt(server.URL())
	target.Driver = kafka.Driver()
	group, log := testenv.Name("group"), &adaptertest.Log{}
	coordinator, err := admin(t, target).Coordinator(group)
	require.NoError(t, err)
	node := coordinator.ID()
	topic := placedTopic(t, target, nil, []int32{node, node%3 + 1, (node+1)%3 + 1})
	broker := target.Open(t, log.Attach)
	messages := adaptertest.Subscribe(t, broker, topic, group)
	adaptertest.PublishEventually(t, broker, topic, adaptertest.Keyed("before", "k"))
	adaptertest.Receive(t, messages)
	awaitCommitted(t, target, topic, group, 1)

	server.Ctl("cut-off", strconv.Itoa(int(node)))
	adaptertest.PublishEventually(t, broker, topic, adaptertest.Keyed("after", "k"))
	assert.Equal(t, "after", adaptertest.Receive(t, messages).UUID)
	log.Await(t, "no longer in its cluster", "node="+coordinator.Addr())

	// A process that starts now first hears of the nodes from another, and only its producer from that one.
	nodes := addrs(target)
	name := &movingName{from: "kafka.invalid:9092", to: nodes[node%3]}
	late, lateLog := targetAt("kafka://"+name.from), &adaptertest.Log{}
	late.Driver = kafka.Driver(name.option())
	starting := late.Open(t, lateLog.Attach)
	require.NoError(t, starting.Declare(t.Context(), topic))
	name.moveTo(coordinator.Addr())
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
	defer cancel()
	msg := adaptertest.Keyed("late", "k")
	msg.SetContext(ctx)
	_ = starting.Publisher().Publish(topic, msg) // It works if another node is asked for the leader.
	lateLog.Await(t, "no longer in its cluster", "node="+coordinator.Addr())
}

var noReadTimeout = kafka.WithSaramaConfig(func(sc *sarama.Config) { sc.Net.ReadTimeout = time.Hour })

func assertReplication(t *testing.T, target adaptertest.Target, topic string, replicas int, minInSync string) {
	t.Helper()
	a := admin(t, target)
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		found, err := a.DescribeTopics([]string{topic})
		require.NoError(c, err)
		require.NotEmpty(c, found[0].Partitions)
		described, err := a.DescribeConfigs([]*sarama.ConfigResource{
			{Type: sarama.TopicResource, Name: topic, ConfigNames: []string{"min.insync.replicas"}},
		}, sarama.DescribeConfigsOptions{})
		require.NoError(c, err)
		require.Len(c, described[0].Configs, 1)
		assert.Len(c, found[0].Partitions[0].Replicas, replicas)
		assert.Equal(c, minInSync, described[0].Configs[0].Value)
	}, adaptertest.Patience, poll)
}

// placedTopic creates a topic whose partitions are on the given nodes, each led by its first.
func placedTopic(t *testing.T, target adaptertest.Target, settings map[string]*string, nodes ...[]int32) string {
	t.Helper()
	topic := testenv.Name("topic")
	detail := &sarama.TopicDetail{NumPartitions: -1, ReplicationFactor: -1, ReplicaAssignment: map[int32][]int32{}, ConfigEntries: settings}
	for partition, replicas := range nodes {
		detail.ReplicaAssignment[int32(partition)] = replicas
	}
	require.NoError(t, admin(t, target).CreateTopic(topic, detail, false))
	require.NoError(t, target.Open(t).Declare(context.Background(), topic))
	return topic
}

// groupNamed returns a group's name whose coordinator is the node.
func groupNamed(t *testing.T, target adaptertest.Target, node int32) (group string) {
	t.Helper()
	a := admin(t, target)
	require.Eventually(t, func() bool {
		group = testenv.Name("group")
		coordinator, err := a.Coordinator(group)
		return err == nil && coordinator.ID() == node
	}, adaptertest.Patience, time.Millisecond)
	return group
}

// liveGroups read a topic with a leader on each node, and have a coordinator on each.
type liveGroups struct {
	topic    string
	broker   *adapters.Broker
	messages []<-chan *message.Message
	logs     []*adaptertest.Log
}

func startGroups(t *testing.T, target adaptertest.Target) *liveGroups {
	t.Helper()
	topic := placedTopic(t, target, nil, []int32{1, 2, 3}, []int32{2, 3, 1}, []int32{3, 1, 2})
	g := &liveGroups{topic: topic, broker: target.Open(t)}
	for node := range int32(3) {
		log := &adaptertest.Log{}
		g.logs = append(g.logs, log)
		g.messages = append(g.messages, adaptertest.Subscribe(t, target.Open(t, log.Attach), topic, groupNamed(t, target, node+1)))
	}
	g.deliver(t, "before")
	return g
}

func (g *liveGroups) deliver(t *testing.T, prefix string) {
	t.Helper()
	sent := adaptertest.Numbered(30, 30)
	for _, msg := range sent {
		msg.UUID = prefix + msg.UUID
	}
	adaptertest.PublishEventually(t, g.broker, g.topic, sent...)
	for _, messages := range g.messages {
		missing := map[string]bool{}
		for _, id := range sent.IDs() {
			missing[id] = true
		}
		for len(missing) > 0 {
			delete(missing, adaptertest.Receive(t, messages).UUID)
		}
	}
}

func (g *liveGroups) resume(t *testing.T) {
	g.deliver(t, "after")
	for _, log := range g.logs {
		log.Await(t, "does not answer", "node=127.0.2.3:")
	}
}

// lossyTopic has one partition on nodes 2 and 3, and lets a replica that is behind become its leader.
type lossyTopic struct {
	target adaptertest.Target
	topic  string
	// One group runs throughout, and one is away while the leader changes.
	running, away string
}

func startLossyTopic(t *testing.T, target adaptertest.Target) *lossyTopic {
	t.Helper()
	topic := placedTopic(t, target, map[string]*string{"unclean.leader.election.enable": new("true")}, []int32{2, 3})
	require.NoError(t, target.Open(t).Publisher().Publish(topic, named("safe", 3)...))
	return &lossyTopic{target, topic, groupNamed(t, target, 1), groupNamed(t, target, 1)}
}

// loseTail starts while node 3 is frozen. swap makes that node the only live replica.
func (l *lossyTopic) loseTail(t *testing.T, swap func()) {
	brake, log := &fetchBrake{}, &adaptertest.Log{}
	broker, leaving := l.target.Open(t), l.target.Open(t)
	adaptertest.PublishEventually(t, broker, l.topic, named("lost", 5)...)
	adaptertest.FirstArrivals(t, adaptertest.Subscribe(t, leaving, l.topic, l.away), 8)
	awaitCommitted(t, l.target, l.topic, l.away, 8)
	require.NoError(t, leaving.Close())
	braked := l.target
	braked.Driver = kafka.Driver(brake.option())
	messages := adaptertest.Subscribe(t, braked.Open(t, log.Attach), l.topic, l.running)
	adaptertest.FirstArrivals(t, messages, 8)
	awaitCommitted(t, l.target, l.topic, l.running, 8)

	sent := named("new", 7)
	brake.during(t, func() {
		swap()
		adaptertest.PublishEventually(t, broker, l.topic, sent...)
	})
	// Both resume where the logs part: they skip nothing, and repeat nothing.
	assert.Equal(t, sent.IDs(), adaptertest.FirstArrivals(t, messages, 7))
	assert.Equal(t, sent.IDs(), adaptertest.FirstArrivals(t, adaptertest.Subscribe(t, broker, l.topic, l.away), 7))
	log.Await(t, "level=ERROR", "lost records", "resume=3")
}

func testFindings(t *testing.T, target adaptertest.Target) {
	broker, all := target.Open(t), []int32{1, 2, 3}
	sound := adaptertest.Topic(t, broker)
	weak := map[string]string{
		"fewer than 3 replicas": placedTopic(t, target, nil, []int32{1}),
		"min.insync.replicas=1": placedTopic(t, target, nil, all),
		"unclean.leader.election.enable=true": placedTopic(t, target,
			map[string]*string{"min.insync.replicas": new("2"), "unclean.leader.election.enable": new("true")}, all),
	}
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		findings, err := driver.ConnOf(broker).(driver.Inspector).Inspect(t.Context())
		require.NoError(c, err)
		require.Len(c, findings, len(weak))
		for _, f := range findings {
			assert.NotContains(c, f.Detail, sound)
			assert.NotEmpty(c, f.Fix)
			for fault, topic := range weak {
				assert.Equal(c, strings.Contains(f.Detail, fault), strings.Contains(f.Detail, topic), f.Detail)
			}
		}
	}, adaptertest.Patience, poll)
}

// movingName leads one address to another once it has moved, as a DNS name does.
type movingName struct {
	from string

	mu    sync.Mutex
	to    string
	conns []net.Conn
}

func (m *movingName) option() kafka.Option {
	return kafka.WithSaramaConfig(func(sc *sarama.Config) { sc.Net.Proxy.Enable, sc.Net.Proxy.Dialer = true, m })
}

func (m *movingName) Dial(network, addr string) (net.Conn, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if addr == m.from {
		addr = m.to
	}
	conn, err := net.Dial(network, addr)
	if err == nil {
		m.conns = append(m.conns, conn)
	}
	return conn, err
}

func (m *movingName) moveTo(addr string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.to = addr
	for _, conn := range m.conns {
		_ = conn.Close()
	}
}

// useUpProducerIDs keeps a cluster from giving out an id that a test takes without asking.
func useUpProducerIDs(t *testing.T, target adaptertest.Target, last int64) {
	t.Helper()
	nodes, _, err := admin(t, target).DescribeCluster()
	require.NoError(t, err)
	for _, listed := range nodes {
		node := firstNode(t, targetAt("kafka://"+listed.Addr()))
		for id := int64(-1); id < last; { // -1 is also the answer of a node that is fetching a block of ids
			res, err := node.InitProducerID(&sarama.InitProducerIDRequest{})
			require.NoError(t, err)
			id = res.ProducerID
		}
	}
}

// A running client finds another cluster behind its address. There the topic has
// records at the offsets that it has read, and another producer has its id.
func testReplacedCluster(t *testing.T, replacement adaptertest.Target) {
	old := sharedTarget(t)
	topic, group := placedTopic(t, replacement, nil, []int32{1}), testenv.Name("group")
	name := &movingName{from: addrs(old)[0], to: addrs(old)[0]}
	old.Driver = kafka.Driver(name.option())
	log := &adaptertest.Log{}
	broker := old.Open(t, onePartition, log.Attach)
	messages := adaptertest.Subscribe(t, broker, topic, group)
	require.NoError(t, broker.Publisher().Publish(topic, adaptertest.Keyed("before", "k")))
	adaptertest.Receive(t, messages)

	ours := fetchBlock(t, old, topic, 0).RecordsSet[0].RecordBatch
	useUpProducerIDs(t, replacement, ours.ProducerID)
	for sequence := range int32(2) {
		produce := &sarama.ProduceRequest{Version: 7, RequiredAcks: sarama.WaitForAll, Timeout: 30_000}
		produce.AddBatch(topic, 0, &sarama.RecordBatch{
			Version: 2, ProducerID: ours.ProducerID, ProducerEpoch: ours.ProducerEpoch, FirstSequence: sequence,
			FirstTimestamp: time.Now(), MaxTimestamp: time.Now(), Records: []*sarama.Record{{Value: []byte("theirs")}},
		})
		require.EventuallyWithT(t, func(c *assert.CollectT) {
			res, err := firstNode(t, replacement).Produce(produce)
			require.NoError(c, err)
			require.ErrorIs(c, res.GetBlock(topic, 0).Err, sarama.ErrNoError)
		}, adaptertest.Patience, poll)
	}

	name.moveTo(addrs(replacement)[0])
	adaptertest.PublishEventually(t, broker, topic, adaptertest.Keyed("after", "k"))
	require.EqualValues(t, 3, fetchBlock(t, replacement, topic, 0).HighWaterMarkOffset, "the record was confirmed and not stored")
	for _, want := range []string{"theirs", "theirs", "after"} {
		assert.Equal(t, want, string(adaptertest.Receive(t, messages).Payload))
	}
	// The new cluster does not list the URL's address, which must outlive a roll call.
	assert.Never(t, func() bool { return log.Has("no longer in its cluster") }, 6*time.Second, poll)
}
