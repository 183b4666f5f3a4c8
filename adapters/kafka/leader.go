package kafka

import (
	"time"

	"github.com/IBM/sarama"
)

// leader makes a fetcher's requests about one topic, on a connection of its own.
type leader struct {
	broker *sarama.Broker
	sc     *sarama.Config
	topic  string
}

// byLeader fails if one of the partitions has none.
func byLeader(cl *client, topic string, partitions []int32) (map[*sarama.Broker][]int32, error) {
	led := map[*sarama.Broker][]int32{}
	for _, id := range partitions {
		node, err := cl.Leader(topic, id)
		if err != nil {
			return nil, err
		}
		led[node] = append(led[node], id)
	}
	return led, nil
}

func (l leader) connected() *sarama.Broker {
	_ = l.broker.Open(l.sc) // It is open already, or the request fails with the cause.
	return l.broker
}

func (l leader) disconnect() { _ = l.broker.Close() }

// describe returns the topic's id, and the leader epoch of each partition.
func (l leader) describe() (logID, map[int32]int32, error) {
	res, err := l.connected().GetMetadata(sarama.NewMetadataRequest(l.sc.Version, []string{l.topic}))
	switch {
	case err != nil:
		return logID{}, nil, err
	case len(res.Topics) != 1:
		return logID{}, nil, sarama.ErrIncompleteResponse
	case res.Topics[0].Err != sarama.ErrNoError:
		return logID{}, nil, res.Topics[0].Err
	}
	id, topic := logID{cluster: clusterOf(res)}, res.Topics[0]
	if topic.Uuid != (sarama.Uuid{}) {
		id.topic = topic.Uuid.String()
	}
	epochs := make(map[int32]int32, len(topic.Partitions))
	for _, p := range topic.Partitions {
		epochs[p.ID] = p.LeaderEpoch
	}
	return id, epochs, nil
}

func clusterOf(res *sarama.MetadataResponse) string {
	if res.ClusterID == nil {
		return ""
	}
	return *res.ClusterID
}

// offsets asks for sarama.OffsetOldest, sarama.OffsetNewest or a time in milliseconds.
func (l leader) offsets(partitions []int32, which int64, isolation sarama.IsolationLevel) (map[int32]*sarama.OffsetResponseBlock, error) {
	request := sarama.NewOffsetRequest(l.sc.Version)
	request.IsolationLevel = isolation
	for _, id := range partitions {
		request.AddBlock(l.topic, id, which, 1)
	}
	res, err := l.connected().GetAvailableOffsets(request)
	if err != nil {
		return nil, err
	}
	return res.Blocks[l.topic], nil
}

func offsetOf(block *sarama.OffsetResponseBlock) (int64, error) {
	switch {
	case block == nil:
		return 0, sarama.ErrIncompleteResponse
	case block.Err != sarama.ErrNoError:
		return 0, block.Err
	}
	return block.Offset, nil
}

// newFetch starts a request. The broker always sends the first batch whole, however large.
func (l leader) newFetch(isolation sarama.IsolationLevel, maxBytes int, wait time.Duration) *sarama.FetchRequest {
	// Version 10 has leader epochs and zstd.
	version := int16(10)
	if !l.sc.Version.IsAtLeast(sarama.V2_1_0_0) {
		version = 4
	}
	return &sarama.FetchRequest{
		Version: version, Isolation: isolation, SessionEpoch: -1, // no fetch session
		MinBytes: l.sc.Consumer.Fetch.Min, MaxBytes: int32(maxBytes), MaxWaitTime: int32(wait.Milliseconds()),
	}
}

func (l leader) fetch(request *sarama.FetchRequest) (map[int32]*sarama.FetchResponseBlock, error) {
	res, err := l.connected().Fetch(request)
	switch {
	case err != nil:
		return nil, err
	case res.ErrorCode != 0:
		return nil, sarama.KError(res.ErrorCode)
	}
	return res.Blocks[l.topic], nil
}

// batchAt implements [partitionLog.batchAt].
func (l leader) batchAt(partition, epoch int32, offset int64) (*sarama.RecordBatch, error) {
	for {
		request := l.newFetch(sarama.ReadUncommitted, 1, 0)
		request.AddBlock(l.topic, partition, offset, 1, epoch)
		blocks, err := l.fetch(request)
		block := blocks[partition]
		switch {
		case err != nil:
			return nil, err
		case block == nil:
			return nil, sarama.ErrIncompleteResponse
		case block.Err != sarama.ErrNoError:
			return nil, block.Err
		case len(block.RecordsSet) > 0 && block.RecordsSet[0].RecordBatch == nil:
			// The format before Kafka 0.11 is older than any epoch.
			return &sarama.RecordBatch{FirstOffset: offset, PartitionLeaderEpoch: -1}, nil
		case len(block.RecordsSet) > 0:
			return block.RecordsSet[0].RecordBatch, nil
		}
		next := afterEmptyBatches(block)
		if next <= offset {
			return nil, nil
		}
		offset = next
	}
}
