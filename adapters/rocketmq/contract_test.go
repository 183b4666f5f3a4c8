package rocketmq_test

import (
	"testing"

	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/adapters/rocketmq"
	"github.com/oncemill/oncemill/internal/adaptertest"
	"github.com/oncemill/oncemill/internal/faultproxy"
	"github.com/oncemill/oncemill/internal/testenv"
)

const group = "workers"

func target(t *testing.T, opts ...rocketmq.Option) adaptertest.Target {
	t.Helper()
	return adaptertest.Target{
		URL:           testenv.URL(t, testenv.RocketMQ),
		Driver:        rocketmq.Driver(opts...),
		Offsets:       true,
		OldMessages:   true,
		TooLargeBytes: 4<<20 + 1,
		Proxy: func(t *testing.T) (*faultproxy.Proxy, string) {
			t.Helper()
			s := newSwitchboard(t)
			return s.Proxy, s.url
		},
		// The producer's timers sleep through their first ten seconds, and it leaves
		// its connection to the name server to time out.
		ForeignGoroutines: []string{"rocketmq-client-go/v2/internal"},
	}
}

// with sets the driver's options, given as name and value in turn.
func with(pairs ...string) func(*adapters.Config) {
	return func(cfg *adapters.Config) {
		if cfg.Options == nil {
			cfg.Options = map[string]string{}
		}
		for i := 0; i < len(pairs); i += 2 {
			cfg.Options[pairs[i]] = pairs[i+1]
		}
	}
}

func via(url string) func(*adapters.Config) {
	return func(cfg *adapters.Config) { cfg.URL = url }
}

func TestContract(t *testing.T) {
	adaptertest.Run(t, target(t))
}
