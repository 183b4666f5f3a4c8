package rocketmq_test

import (
	"testing"

	"github.com/oncemill/oncemill/internal/testkit/adaptertest"
)

func TestContract(t *testing.T) {
	adaptertest.Run(t, target(t))
}
