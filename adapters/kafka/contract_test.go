package kafka_test

import (
	"testing"

	"github.com/oncemill/oncemill/internal/testkit/adaptertest"
)

func TestContract(t *testing.T) {
	t.Parallel()
	adaptertest.Run(t, isolated(sharedTarget(t)))
}

// The suite's cases run side by side under one group name, and some freeze a
// member. In one Kafka group, each would rebalance all the others.
func isolated(target adaptertest.Target) adaptertest.Target {
	target.Configure = option("group_per_topic", "true")
	return target
}
