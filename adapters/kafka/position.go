package kafka

import (
	"fmt"

	"github.com/IBM/sarama"
)

// An offset alone does not say which record comes next. A topic that is deleted
// and made again starts over at 0, and a leader that lacks the tail of its log
// gives the same offsets to new records. So a position also names its log, and the
// leader epoch of the records before it, which rises with each new leader.

// logID tells a topic from an earlier one of the same name.
type logID struct{ cluster, topic string }

// position is where a group goes on in one partition.
type position struct {
	// offset is negative if the group has none yet.
	offset int64
	// log is zero if another client or an operator set the offset, and then epoch is unknown.
	log logID
	// epoch is at least the leader epoch of every record that was read before offset.
	epoch int32
}

// stampFormat is stored in the metadata of committed offsets, so it must stay readable.
const stampFormat = "oncemill/1 offset=%d epoch=%d topic=%q cluster=%q"

func (p position) stamp() string {
	return fmt.Sprintf(stampFormat, p.offset, p.epoch, p.log.topic, p.log.cluster)
}

// committedPosition ignores a stamp that was made for another offset: whoever
// changed the offset has the last word.
func committedPosition(offset int64, stamp string) position {
	var p position
	if _, err := fmt.Sscanf(stamp, stampFormat, &p.offset, &p.epoch, &p.log.topic, &p.log.cluster); err != nil || p.offset != offset {
		return position{offset: offset}
	}
	return p
}

// What can be wrong with a position, as the log says it.
const (
	topicRemade     = "kafka topic was deleted and made again; the group reads it from the start"
	clusterReplaced = "another kafka cluster has taken over the address; the group goes on from its offsets there"
	passedOver      = "kafka deleted records before the group read them; raise the topic's retention"
	tailLost        = "kafka has lost records from the end of a partition; the group reads those that took their place"
	pastTheEnd      = "the group's offset is past the end of a kafka partition; the group reads it from the start"
)

// partitionLog is one partition as its leader has it now.
type partitionLog struct {
	id          logID
	epoch       int32
	oldest, end int64
	// batchAt returns the first batch that has records at or after offset, or nil.
	batchAt func(offset int64) (*sarama.RecordBatch, error)
}

// resume returns the offset at which to read on from p, so that no record of
// this log is passed over. If that is not p's own, it says why.
func (l partitionLog) resume(p position) (offset int64, problem string, err error) {
	// A stamp from another cluster was copied by a mirroring tool, which vouches for the offset.
	stamped := p.log != logID{} && p.log.cluster == l.id.cluster
	switch {
	case stamped && p.log.topic != "" && p.log.topic != l.id.topic:
		return l.oldest, topicRemade, nil
	case p.offset < l.oldest:
		return l.oldest, passedOver, nil
	case stamped && l.epoch > p.epoch:
		offset, err = l.endOfEpoch(p.epoch, min(p.offset, l.end))
		if offset < p.offset {
			problem = tailLost
		}
		return offset, problem, err
	case p.offset > l.end:
		return l.oldest, pastTheEnd, nil
	}
	return p.offset, "", nil
}

// endOfEpoch returns the first offset that a leader after epoch wrote, or limit
// if that is lower. Kafka has a request for this, which sarama lacks. Epochs never
// fall along a log, so it can be searched by halves. The first look is at the last
// record, which settles the usual case.
func (l partitionLog) endOfEpoch(epoch int32, limit int64) (int64, error) {
	found := limit
	for low, high, at := l.oldest, limit, limit-1; low < high; at = low + (high-low)/2 {
		batch, err := l.batchAt(at)
		switch {
		case err != nil:
			return 0, err
		case batch == nil:
			high = at
		case batch.PartitionLeaderEpoch > epoch:
			found, high = min(found, batch.FirstOffset), min(at, batch.FirstOffset)
		default:
			low = max(at, batch.LastOffset()) + 1
		}
	}
	return max(found, l.oldest), nil
}
