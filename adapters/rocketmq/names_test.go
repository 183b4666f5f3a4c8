package rocketmq

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestNames(t *testing.T) {
	none := namespace("")
	assert.Equal(t, "Orders_v-2", none.topic("Orders_v-2"))
	assert.Equal(t, "orders|2Ecreated", none.topic("orders.created"))
	assert.Equal(t, "shop%orders", namespace("shop").topic("orders"))
	assert.Equal(t, "|54BW102", none.topic("TBW102"))
	assert.Equal(t, "|25RETRY|25g", none.topic("%RETRY%g"))
	assert.Equal(t, "stock||orders|2Ecreated", none.group("orders.created", "stock"))
	assert.Equal(t, "%DLQ%shop%stock||orders", namespace("shop").topic(DeadLetterTopic("orders", "stock")))
}

func TestNamesAreLegalAndDistinct(t *testing.T) {
	// Few pieces, so that near misses are common.
	piece := rapid.SampledFrom([]string{"a", ".", "|", "2E", "%", "%DLQ%", "ns", "\xff", "TBW102", strings.Repeat("x", 60)})
	name := rapid.Map(rapid.SliceOfN(piece, 1, 4), func(p []string) string { return strings.Join(p, "") })
	legal := regexp.MustCompile(`^[\w|%-]{1,127}$`)
	topics, groups := map[string][2]string{}, map[string][3]string{}
	rapid.Check(t, func(t *rapid.T) {
		for range 50 {
			ns := rapid.SampledFrom([]string{"", "ns", strings.Repeat("n", maxNamespace)}).Draw(t, "namespace")
			topic, group := name.Draw(t, "topic"), name.Draw(t, "group")
			topicName, groupName := namespace(ns).topic(topic), namespace(ns).group(topic, group)
			require.Regexp(t, legal, topicName)
			require.Regexp(t, legal, retryPrefix+groupName)
			require.Equal(t, deadLetterPrefix+groupName, namespace(ns).topic(DeadLetterTopic(topic, group)))
			if earlier, seen := topics[topicName]; seen {
				require.Equal(t, [2]string{ns, topic}, earlier)
			}
			if earlier, seen := groups[groupName]; seen {
				require.Equal(t, [3]string{ns, topic, group}, earlier)
			}
			topics[topicName], groups[groupName] = [2]string{ns, topic}, [3]string{ns, topic, group}
		}
	})
}
