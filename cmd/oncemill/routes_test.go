package main

import (
	"context"
	"fmt"
	"sync"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/adapters/kafka"
	"github.com/oncemill/oncemill/adapters/rabbitmq"
	"github.com/oncemill/oncemill/internal/testkit/pipeline"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
	"github.com/oncemill/oncemill/middleware"
)

func TestATopicMovesOnlyWhenItsOldBrokerIsDrained(t *testing.T) {
	t.Parallel()
	db, rabbitURL, kafkaURL := testdb.New(t, testdb.Postgres), testenv.URL(t, testenv.RabbitMQ), testenv.URL(t, testenv.Kafka)
	p := pipeline.New(t, db, rabbitURL, rabbitmq.Driver(), nil)
	next, err := adapters.Open(t.Context(), adapters.Config{URL: kafkaURL}, kafka.Driver())
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, next.Close()) })
	c := on(t, db, "-c", writeFile(t, fmt.Sprintf("broker: {url: %q}\nbrokers:\n  kafka: {url: %q}\n", rabbitURL, kafkaURL)))
	topic, group, other := testenv.Name("orders"), testenv.Name("stock"), testenv.Name("unguarded")
	require.NoError(t, p.Broker.Declare(t.Context(), topic, group, other))
	move := func(code int, to string, more ...string) output {
		t.Helper()
		return c.exits(code, append([]string{"routes", "switch", topic, to, "--yes"}, more...)...)
	}

	assert.Contains(t, move(exitNotFound, "kafak").err, "the configuration has default, kafka")
	assert.Contains(t, c.exits(exitNotFound, "routes", "switch", testenv.Name("typo"), "kafka").err, "no route and no consumer")
	assert.Contains(t, move(exitFailed, "kafka").err, "--settle")
	assert.Contains(t, move(exitFailed, "kafka", "--settle", "1s").err, "would be stranded")

	// The handler holds the first message, so RabbitMQ counts no backlog, and only the records can tell.
	entered, release := make(chan struct{}), make(chan struct{})
	enter := sync.OnceFunc(func() { close(entered) })
	p.Guard(middleware.Config{}).Install(p.Router)
	require.NoError(t, next.Declare(t.Context(), topic, group))
	rolledBack, stop := context.WithCancel(t.Context())
	messages, err := p.Broker.Subscriber(group).Subscribe(rolledBack, topic)
	require.NoError(t, err)
	assert.Contains(t, move(exitFailed, "kafka", "--ignore-group", other, "--settle", "1s").err, "would be stranded: "+group, "it is declared there, but runs only here")
	stop()
	<-messages
	p.Router.AddConsumerHandler("stock", topic, adapters.FanIn(p.Broker.Subscriber(group), next.Subscriber(group)), func(msg *message.Message) error {
		enter()
		select {
		case <-release:
		case <-msg.Context().Done():
		}
		return db.Effect(msg.Context(), string(msg.Payload))
	})
	p.Start(p.Broker.Publisher()) // a relay that keeps the old settings throughout
	c.start("relay")
	produce := func(id string) {
		p.Produce(topic, pipeline.Order(t.Context(), id, id))
		testdb.Await(t, "the outbox is empty", func() bool { return db.Count("outbox_message") == 0 })
	}
	testdb.Await(t, "the group has joined on Kafka", func() bool {
		groups, err := next.Backlog(t.Context(), topic)
		return err == nil && groups[0].Running
	})
	produce("1")
	<-entered
	refusal := move(exitFailed, "kafka", "--ignore-group", other, "--max-pause", "3s").err
	assert.Contains(t, refusal, "the route is unchanged: default was not drained within 3s: "+group+" has not taken 1 message")
	assert.Contains(t, move(exitOK, "kafka", "--ignore-group", other, "--since", "1s", "--dry-run").err, group+" is drained")
	assert.Zero(t, db.Count("outbox_reconciliation"), "a message on its way is no finding")
	produce("2")

	close(release)
	assert.Contains(t, move(exitOK, "kafka", "--ignore-group", other).out, "now goes to kafka, and default is drained")
	produce("3")
	assert.Contains(t, c.ok("routes"), "default is not drained: "+other+" has a backlog of 2")
	assert.Equal(t, []any{"drained"}, c.json(exitOK, "routes", "--ignore-group", other).each("routes", "previousState"))
	assert.Contains(t, move(exitOK, "kafka").out, "already")

	assert.Contains(t, move(exitOK, "default", "--force").out, "reconcile --resend")
	produce("4")
	testdb.Await(t, "all are applied", func() bool { return len(db.Ledger()) == 4 })
	assert.Equal(t, testdb.Once("1", "2", "3", "4"), db.Ledger())
	assert.Equal(t, 1, db.Count("outbox_sent WHERE broker = ? AND biz_id = ?", []byte("kafka"), []byte("3")))
	assert.Equal(t, 3, db.Count("outbox_sent WHERE broker = ?", []byte("default")))
}
