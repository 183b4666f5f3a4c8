package kafka_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/internal/testkit/adaptertest"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
)

// The group is another client's, which commits the offset after its last record, and so never passes a marker.
func TestBacklogCountsOnlyWhatCanBeDelivered(t *testing.T) {
	t.Parallel()
	target := sharedTarget(t)
	broker, group := target.Open(t, onePartition, option("group_per_topic", "true")), testenv.Name("group")
	topic, producer := adaptertest.Topic(t, broker), foreignProducer(t, target, true)
	commit := func(offset int64) { commitOffset(t, target, topic, group+"."+topic, offset, "") }
	await := func(messages int64) {
		t.Helper()
		adaptertest.AwaitBacklog(t, broker, topic, adapters.Backlog{Group: group, Messages: messages, Exact: true})
	}

	transact(t, producer, topic, "kept", 2, producer.CommitTxn)
	commit(2)
	transact(t, producer, topic, "aborted", 2, func() error {
		await(2) // They may yet be committed.
		return producer.AbortTxn()
	})
	await(0)

	require.NoError(t, broker.Publisher().Publish(topic, adaptertest.Numbered(5, 1)...))
	await(5)
	require.NoError(t, admin(t, target).DeleteRecords(topic, map[int32]int64{0: 8}))
	await(3)
	commit(11)
	await(0)
	commit(1000) // A member would read the partition again.
	await(3)
}
