package rocketmq_test

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/adapters/rocketmq/internal/remoting"
	"github.com/oncemill/oncemill/internal/testkit/adaptertest"
)

// operator makes the requests of mqadmin, to a cluster with one broker.
type operator struct {
	client             *remoting.Client
	nameServer, broker string
}

type fields = map[string]string

// sharedOperator works on the shared server, so only on the test's own topics and groups.
func sharedOperator(t *testing.T) operator {
	t.Helper()
	return operator{client: admin(t), nameServer: nameServerAddr(t), broker: brokerAddr(t)}
}

func strictOperator(t *testing.T, url, certFile string) operator {
	t.Helper()
	cert, err := os.ReadFile(certFile)
	require.NoError(t, err)
	roots := x509.NewCertPool()
	require.True(t, roots.AppendCertsFromPEM(cert))
	op := operator{nameServer: strings.TrimPrefix(url, "rocketmq://")}
	op.client = remoting.NewClient(remoting.Config{
		NameServers: []string{op.nameServer},
		Credentials: primitive.Credentials{AccessKey: accessKey, SecretKey: secretKey},
		TLS:         &tls.Config{RootCAs: roots},
		Timeout:     adaptertest.Patience,
	}, remoting.Events{})
	t.Cleanup(op.client.Close)
	brokers, err := op.client.Brokers(t.Context())
	require.NoError(t, err)
	op.broker = brokers[0].Addr
	return op
}

func (op operator) call(t *testing.T, addr string, code int, f fields, body string) {
	t.Helper()
	_, err := op.client.Call(t.Context(), addr, remoting.Command{Code: code, Fields: f, Body: []byte(body)})
	require.NoError(t, err)
}

func (op operator) updateBrokerConfig(t *testing.T, line string) {
	t.Helper()
	op.call(t, op.broker, 25, nil, line)
}

// The permissions of a topic.
const (
	writeOnly = 2
	readWrite = 6
)

// updateTopic returns once the name server has the change.
func (op operator) updateTopic(t *testing.T, topic string, readQueues, writeQueues, perm int, attributes ...string) {
	t.Helper()
	tries := 0
	eventually(t, "the name server to learn of the topic", func() bool {
		// A name server can miss a change that coincides with another topic's, and the broker
		// reports only real changes. So each try differs, in bits of a flag that mean nothing.
		tries++
		op.call(t, op.broker, 17, fields{
			"topic": topic, "defaultTopic": "TBW102", "topicFilterType": "SINGLE_TAG", "order": "false",
			"readQueueNums": strconv.Itoa(readQueues), "writeQueueNums": strconv.Itoa(writeQueues), "perm": strconv.Itoa(perm),
			"attributes": strings.Join(attributes, ","), "topicSysFlag": strconv.Itoa(tries << 8),
		}, "")
		attributes = nil // they can be set only once
		res, err := op.client.Call(t.Context(), op.nameServer, remoting.Command{Code: requestRoute, Fields: fields{"topic": topic}})
		return err == nil && strings.Contains(string(res.Body), fmt.Sprintf(`"perm":%d,"readQueueNums":%d,`, perm, readQueues))
	})
}

func (op operator) deleteTopicOnBroker(t *testing.T, topic string) {
	t.Helper()
	// With the timer wheel off, as in scripts/services, 5.3.3 deletes the topic and then
	// fails on the wheel's statistics. Any other error is real.
	_, deleteErr := op.client.Call(t.Context(), op.broker, remoting.Command{Code: 215, Fields: fields{"topic": topic}})
	if deleteErr != nil {
		require.ErrorContains(t, deleteErr, "getTimerMetrics")
	}
}

func (op operator) deleteTopic(t *testing.T, topic string) {
	t.Helper()
	op.deleteTopicOnBroker(t, topic)
	op.call(t, op.nameServer, 216, fields{"topic": topic}, "")
}

// The times to which an offset is reset.
const (
	toTheStart = "0"
	toTheEnd   = "-1"
)

func (op operator) resetOffset(t *testing.T, topic, timestamp string) {
	t.Helper()
	op.call(t, op.broker, 222, fields{"topic": topic, "group": groupName(topic), "timestamp": timestamp, "isForce": "true", "queueId": "-1"}, "")
}

// sendBatch sends as the Java client's send(List) does: each message has an id, and so has the batch.
func (op operator) sendBatch(t *testing.T, topic string, ids ...string) {
	t.Helper()
	var batch []*primitive.Message
	for _, id := range ids {
		batch = append(batch, primitive.NewMessage(topic, []byte(id)))
		batch[len(batch)-1].WithProperty("UNIQ_KEY", id)
	}
	op.call(t, op.broker, requestSendBatch, fields{
		"a": "java", "b": topic, "c": "TBW102", "d": "4", "e": "0", "f": "0", "g": "1", "h": "0", "i": "UNIQ_KEY\x01batch\x02", "m": "true",
	}, string(producer.MarshalMessageBatch(batch...)))
}

// publish sends n messages with no key, which take turns at the queues, and returns their UUIDs.
func publish(t *testing.T, broker *adapters.Broker, topic, prefix string, n int) []string {
	t.Helper()
	msgs := make(message.Messages, n)
	for i := range msgs {
		msgs[i] = message.NewMessage(prefix+strconv.Itoa(i), []byte(prefix))
	}
	adaptertest.PublishEventually(t, broker, topic, msgs...)
	return msgs.IDs()
}

// expect acks messages until each of ids has arrived, and fails on any other.
func expect(t *testing.T, messages <-chan *message.Message, ids []string) {
	t.Helper()
	require.ElementsMatch(t, ids, adaptertest.FirstArrivals(t, messages, len(ids)))
}
