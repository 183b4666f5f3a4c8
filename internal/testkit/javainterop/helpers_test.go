package javainterop_test

import (
	"testing"

	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/adapters/kafka"
	"github.com/oncemill/oncemill/adapters/rabbitmq"
	"github.com/oncemill/oncemill/adapters/rocketmq"
	"github.com/oncemill/oncemill/internal/testkit/adaptertest"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
)

var drivers = map[testenv.Service]adapters.Driver{
	testenv.Kafka:    kafka.Driver(),
	testenv.RabbitMQ: rabbitmq.Driver(),
	testenv.RocketMQ: rocketmq.Driver(),
}

// rig is a new topic with one group on a shared broker, and our side's database.
type rig struct {
	service           testenv.Service
	url, topic, group string
	broker            *adapters.Broker
	db                *testdb.DB
}

func newRig(t *testing.T, service testenv.Service, changes ...func(*adapters.Config)) *rig {
	t.Helper()
	r := &rig{service: service, url: testenv.URL(t, service), group: testenv.Name("group")}
	r.db = testdb.New(t, testdb.SQLite)
	r.broker = adaptertest.Target{URL: r.url, Driver: drivers[service]}.Open(t, changes...)
	r.topic = adaptertest.Topic(t, r.broker, r.group)
	return r
}

func eachBroker(t *testing.T, test func(t *testing.T, r *rig)) {
	for service := range drivers {
		t.Run(string(service), func(t *testing.T) {
			t.Parallel()
			test(t, newRig(t, service))
		})
	}
}

func (r *rig) javaSends(t *testing.T, notes ...note) []note {
	t.Helper()
	return java(t, request{URL: r.url, Topic: r.topic, Send: notes})
}

// javaReceives returns the first arrival of each of n bodies.
func (r *rig) javaReceives(t *testing.T, n int) map[string]note {
	t.Helper()
	byBody := map[string]note{}
	for _, got := range java(t, request{URL: r.url, Topic: r.topic, Group: r.group, Receive: n}) {
		byBody[got.Body] = got
	}
	return byBody
}
