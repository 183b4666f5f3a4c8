package rocketmq

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"

	"github.com/apache/rocketmq-client-go/v2/primitive"

	"github.com/oncemill/oncemill/adapters/rocketmq/internal/remoting"
	"github.com/oncemill/oncemill/internal/broker/driver"
)

const (
	defaultPort = "9876"
	maxQueues   = 1024
	// The broker counts retries in 32 bits.
	maxRetriesLimit = 1 << 30
)

// config is a checked configuration.
type config struct {
	driver.Settings
	options

	remoting   remoting.Config
	names      namespace
	cluster    string
	queues     int
	concurrent bool
	maxRetries int
}

func newConfig(s driver.Settings, opts []Option) (config, error) {
	switch {
	case len(s.Hosts) == 0:
		// Without one, the client would ask a public host for an address.
		return config{}, errors.New("the URL names no name server, as in rocketmq://localhost:9876")
	case s.URL.Path != "" && s.URL.Path != "/":
		return config{}, errors.New("the URL has a path; a namespace is given as ?namespace=NAME")
	case (s.Username == "") != (s.Password == ""):
		return config{}, errors.New("ACL needs both a username (the access key) and a password (the secret key)")
	}

	cfg := config{
		Settings: s,
		names:    namespace(s.Options["namespace"]),
		cluster:  s.Options["cluster"],
		remoting: remoting.Config{
			Credentials: primitive.Credentials{AccessKey: s.Username, SecretKey: s.Password},
			TLS:         s.TLS,
			Timeout:     s.ConnectTimeout,
		},
	}
	for _, host := range s.Hosts {
		u := url.URL{Host: host}
		cfg.remoting.NameServers = append(cfg.remoting.NameServers, net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), defaultPort)))
	}

	mode, modeErr := s.Options.OneOf("consume", "ordered", "concurrent")
	cfg.concurrent = mode == "concurrent"
	var queuesErr, retriesErr, optionsErr error
	cfg.queues, queuesErr = s.Options.Int("queues", 4)
	cfg.maxRetries, retriesErr = s.Options.Int("max_retries", 16)
	cfg.options, optionsErr = applyOptions(opts)
	if err := errors.Join(modeErr, queuesErr, retriesErr, optionsErr, cfg.names.check()); err != nil {
		return config{}, err
	}
	switch {
	case cfg.queues > maxQueues:
		return config{}, fmt.Errorf("option queues: the limit is %d", maxQueues)
	case cfg.maxRetries > maxRetriesLimit:
		return config{}, fmt.Errorf("option max_retries: the limit is %d", maxRetriesLimit)
	case s.Options["max_retries"] != "" && !cfg.concurrent:
		return config{}, errors.New("option max_retries needs consume=concurrent: ordered mode retries without limit")
	}
	return cfg, nil
}
