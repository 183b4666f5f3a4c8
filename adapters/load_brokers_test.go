package adapters

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestNamedBrokersComeFromTheFileAndTheEnvironment(t *testing.T) {
	cleanEnvironment(t)
	t.Setenv("ONCEMILL_BROKER_PASSWORD", "one")
	t.Setenv("ONCEMILL_BROKERS_KAFKA_PASSWORD", "two")
	t.Setenv("ONCEMILL_BROKERS_KAFKA_MAX_IN_FLIGHT", "8")
	t.Setenv("ONCEMILL_BROKERS_KAFKA_NEW_PASSWORD", "three")
	t.Setenv("ONCEMILL_ROUTES", "orders = default, Mail.out=kafka,")
	brokers, routes, err := LoadBrokers("testdata/brokers.yaml")
	require.NoError(t, err)
	assert.Equal(t, map[string]Config{
		"default": {URL: "amqp://rabbit.example.com/shop", Password: "one"},
		"kafka": {
			URL: "kafka://kafka-1.example.com,kafka-2.example.com", Username: "orders", Password: "two", MaxInFlight: 8,
			TLS: TLSConfig{ServerName: "kafka.example.com"},
		},
		"kafka-new": {URL: "kafka://new.example.com", Password: "three"},
	}, brokers)
	assert.Equal(t, map[string]string{"orders": "default", "Orders.EU-west": "kafka-new", "1.10": "kafka", "Mail.out": "kafka", "*": "default"}, routes)

	cfg, err := LoadConfig("testdata/brokers.yaml")
	require.NoError(t, err)
	assert.Equal(t, brokers["default"], cfg)

	t.Setenv("ONCEMILL_BROKERS_KAFAK_URL", "kafka://ann:"+secret+"@host")
	_, _, err = LoadBrokers("testdata/brokers.yaml")
	require.ErrorContains(t, err, "ONCEMILL_BROKERS_KAFAK_URL: it names no broker")
	require.ErrorContains(t, err, "did you mean kafka?")
}

func TestTheEnvironmentAloneCanNameBrokers(t *testing.T) {
	cleanEnvironment(t)
	t.Setenv("ONCEMILL_BROKERS_OLD_MQ_URL", "amqp://old")
	t.Setenv("ONCEMILL_BROKERS_OLD_MQ_OPTIONS_SOME_URL", "x")
	brokers, _, err := LoadBrokers("")
	require.NoError(t, err)
	assert.Equal(t, map[string]Config{"old_mq": {URL: "amqp://old", Options: map[string]string{"some_url": "x"}}}, brokers)
	_, err = LoadConfig("")
	require.ErrorContains(t, err, "call LoadBrokers")

	for routes, want := range map[string]string{"orders": "TOPIC=BROKER", "a=old_mq,a=old_mq": "set twice", "a=old-mq": "did you mean old_mq?"} {
		t.Setenv("ONCEMILL_ROUTES", routes)
		_, _, err = LoadBrokers("")
		require.ErrorContains(t, err, want)
	}
}

func TestBadBrokersAndRoutesAreNamedWithTheirLines(t *testing.T) {
	cleanEnvironment(t)
	const url = "'amqp://ann:" + secret + "@host'"
	const routes = "brokers:\n  kafka: {url: " + url + "}\nroutes:\n  "
	for text, want := range map[string]string{
		"brokers:\n  url: " + url:                                 `:2: each key of brokers is a broker's name`,
		"brokers:\n  - url: " + url:                               "brokers must hold lines",
		"brokers:\n  Kafka:\n    url: " + url:                     `:2: a broker's name is 1 to 64 lower-case letters, digits, - and _, and "Kafka" is not; did you mean kafka?`,
		"brokers:\n  " + url + ":":                                `"amqp..." is not`,
		"brokers:\n  a-b:\n    password: " + secret:               `:2: the broker "a-b" has no URL: set brokers.a-b.url or ONCEMILL_BROKERS_A_B_URL`,
		"brokers:\n  a-b:\n  a_b:":                                "the same variables",
		"brokers:\n  kafka:\n    pasword: " + secret:              `:3: unknown broker setting "pasword"; did you mean password?`,
		"broker: {url: " + url + "}\nbrokers:\n  default: {a: b}": ":3: the broker section is the broker named default",
		routes + "orders: kafak":                                  `:4: unknown broker "kafak" in the routes; did you mean kafka?`,
		routes + "orders: Kafka":                                  "did you mean kafka?",
		routes + "orders: rabbit":                                 "the brokers are kafka",
		routes + "orders: " + url:                                 "must give one broker's name",
		routes + "orders:":                                        `:4: the route "orders" names no broker`,
		routes + "kafka: [orders]":                                "single value",
		routes + "orders.*: kafka":                                "is a pattern",
		routes + "orders, mail: kafka":                            "lists several topics",
		routes + "“orders”: kafka":                                "curly quotes",
		routes + "orders\u00a0: kafka":                            "invisible character",
		routes + "*: kafka":                                       `line 4 has a bare *`,
		routes + "null: kafka":                                    "quote it",
		routes + "orders: kafka\n  orders: kafka":                 "set twice",
	} {
		path := filepath.Join(t.TempDir(), "oncemill.yaml")
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		_, _, err := LoadBrokers(path)
		if assert.ErrorContains(t, err, want, text) {
			assert.NotContains(t, err.Error(), secret)
		}
	}
}
