package kafka

import (
	"errors"
	"fmt"
	"math"
	"net"
	"strings"
	"time"

	"github.com/IBM/sarama"

	"github.com/oncemill/oncemill/internal/broker/driver"
)

const (
	defaultPort = "9092"
	// brokersDefault stands for a number of partitions or replicas that the user has not set.
	brokersDefault = -1
	// largestMessage keeps a record inside sarama's 100 MiB limit on a request.
	largestMessage = 96 << 20
)

var optionNames = []string{
	"commit_interval", "group_per_topic", "max_message_bytes", "partitions",
	"replication_factor", "sasl_mechanism", "session_timeout",
}

// config is the checked settings of one connection.
type config struct {
	driver.Settings

	addrs           []string
	mechanism       string
	partitions      int
	replicas        int
	maxMessageBytes int
	sessionTimeout  time.Duration
	commitInterval  time.Duration
	groupPerTopic   bool
	edits           []func(*sarama.Config)

	// nodes is shared by all the connection's clients.
	nodes *nodeWatch
}

func newConfig(s driver.Settings, opts []Option) (*config, error) {
	c := &config{Settings: s}
	for _, opt := range opts {
		if opt != nil {
			opt(c)
		}
	}
	for _, host := range s.Hosts {
		if _, _, err := net.SplitHostPort(host); err != nil {
			host += ":" + defaultPort
		}
		c.addrs = append(c.addrs, host)
	}
	if err := errors.Join(c.readOptions(), c.validate()); err != nil {
		return nil, err
	}
	// An edit may have moved the limit that Publish checks.
	c.maxMessageBytes = c.sarama().Producer.MaxMessageBytes
	c.nodes = newNodeWatch(c)
	return c, nil
}

func (c *config) readOptions() error {
	var errs [7]error
	c.mechanism, errs[0] = c.Options.OneOf("sasl_mechanism", "scram-sha-512", "scram-sha-256", "plain")
	c.partitions, errs[1] = c.count("partitions", brokersDefault, math.MaxInt32)
	c.replicas, errs[2] = c.count("replication_factor", brokersDefault, math.MaxInt16)
	c.maxMessageBytes, errs[3] = c.count("max_message_bytes", 1<<20, largestMessage)
	c.sessionTimeout, errs[4] = c.Options.Duration("session_timeout", 10*time.Second)
	c.commitInterval, errs[5] = c.Options.Duration("commit_interval", time.Second)
	c.groupPerTopic, errs[6] = c.Options.Bool("group_per_topic", false)
	if errs[4] == nil && (c.sessionTimeout < time.Second || c.sessionTimeout > time.Hour) {
		errs[4] = errors.New("option session_timeout: want 1s to 1h")
	}
	return errors.Join(errs[:]...)
}

func (c *config) count(name string, fallback, limit int) (int, error) {
	n, err := c.Options.Int(name, fallback)
	if n > limit {
		return 0, fmt.Errorf("option %s: the limit is %d", name, limit)
	}
	return n, err
}

func (c *config) validate() error {
	switch {
	case len(c.addrs) == 0:
		return errors.New("the URL names no broker: write kafka://host:9092")
	case strings.Trim(c.URL.Path, "/") != "":
		return errors.New("a Kafka URL has no path")
	case (c.Username == "") != (c.Password == ""):
		return errors.New("SASL needs both a username and a password")
	case c.Username == "" && c.Options["sasl_mechanism"] != "":
		return errors.New("option sasl_mechanism needs a username and a password")
	}
	return nil
}

// groupID is the group's name in Kafka. By default it is the user's own, so that
// a service that moves here from another client resumes at its committed offsets.
func (c *config) groupID(group, topic string) string {
	if c.groupPerTopic {
		return group + "." + topic
	}
	return group
}

// sarama returns a fresh configuration, which serves any kind of client.
func (c *config) sarama() *sarama.Config {
	sc := sarama.NewConfig()
	sc.ClientID = "oncemill"
	sc.Version = sarama.V2_8_0_0

	sc.Net.DialTimeout = c.ConnectTimeout
	sc.Net.MaxOpenRequests = 1 // sarama's condition for an idempotent producer
	sc.Net.TLS.Enable, sc.Net.TLS.Config = c.TLS != nil, c.TLS.Clone()
	if c.Username != "" {
		setSASL(sc, c.mechanism, c.Username, c.Password)
	}

	sc.Metadata.Full = false
	// Topics are created by request, whatever the broker's own setting.
	sc.Metadata.AllowAutoTopicCreation = false
	// A member finds a new partition only by this refresh.
	sc.Metadata.RefreshFrequency = 15 * time.Second
	sc.Admin.Timeout = min(c.PublishTimeout, sc.Net.ReadTimeout)

	sc.Producer.Idempotent = true
	sc.Producer.RequiredAcks = sarama.WaitForAll
	sc.Producer.Partitioner = sarama.NewMurmur2Partitioner
	sc.Producer.MaxMessageBytes = c.maxMessageBytes
	sc.Producer.Retry.Max = 20
	sc.Producer.Transaction.Timeout = 30 * time.Second

	sc.Consumer.IsolationLevel = sarama.ReadCommitted
	sc.Consumer.Offsets.Initial = sarama.OffsetOldest
	sc.Consumer.Offsets.AutoCommit.Interval = c.commitInterval
	sc.Consumer.Fetch.MaxBytes = 4 << 20
	sc.Consumer.MaxWaitTime = 200 * time.Millisecond
	sc.Consumer.Retry.Backoff = 500 * time.Millisecond
	sc.Consumer.Group.Session.Timeout = c.sessionTimeout
	// Members learn of a rebalance by heartbeat, and the group stands still until all have.
	sc.Consumer.Group.Heartbeat.Interval = min(time.Second, c.sessionTimeout/5)
	sc.Consumer.Group.Rebalance.Retry.Backoff = 250 * time.Millisecond
	// A member drains its handlers before it rejoins.
	sc.Consumer.Group.Rebalance.Timeout += min(c.CloseTimeout, time.Hour)

	for _, edit := range c.edits {
		edit(sc)
	}

	sc.Producer.Return.Successes, sc.Producer.Return.Errors = true, true
	sc.Producer.Transaction.ID = ""
	sc.Consumer.Return.Errors = true
	sc.Consumer.Offsets.AutoCommit.Enable = true
	rebalanceEagerly(sc)
	return sc
}
