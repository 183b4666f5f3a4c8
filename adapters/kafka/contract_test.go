package kafka_test

import (
	"testing"

	"github.com/oncemill/oncemill/internal/adaptertest"
)

func TestContract(t *testing.T) {
	t.Parallel()
	adaptertest.Run(t, sharedTarget(t))
}
