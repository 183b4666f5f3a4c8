package rocketmq_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/internal/testkit/adaptertest"
	"github.com/oncemill/oncemill/internal/wire/subscription"
)

// While a member is cut off, another comes, reads its queues and goes. The first never
// sees a change in its share.
func TestAMemberThatWasCutOffOwnsItsQueuesAnew(t *testing.T) {
	for _, mode := range []string{"ordered", "concurrent"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			target := target(t)
			proxy, url := target.Proxy(t)
			direct := target.Open(t, with("consume", mode))
			topic := adaptertest.Topic(t, direct, group)
			messages := adaptertest.Subscribe(t, target.Open(t, with("consume", mode), via(url)), topic, group)
			require.NoError(t, direct.Publisher().Publish(topic, adaptertest.Keyed("before", "k")))
			adaptertest.Receive(t, messages)

			proxy.Cut()
			require.NoError(t, direct.Publisher().Publish(topic, adaptertest.Keyed("meanwhile", "k")))
			other := direct.Subscriber(group)
			theirs, err := other.Subscribe(t.Context(), topic)
			require.NoError(t, err)
			for adaptertest.Receive(t, theirs).UUID != "meanwhile" {
				continue
			}
			require.NoError(t, other.Close())
			lastOwnedByOther := time.Now()

			proxy.Restore()
			require.NoError(t, direct.Publisher().Publish(topic, adaptertest.Keyed("after", "k")))
			msg := adaptertest.Receive(t, messages)
			assert.True(t, subscription.ArrivalFrom(msg.Context()).OwnedSince.After(lastOwnedByOther))
		})
	}
}
