package kafka

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"reflect"
	"slices"

	"github.com/IBM/sarama"
)

// fetched is what one fetch brought for one partition.
type fetched struct {
	// records lead from the old position to the new one.
	records []record
	// epochs are the positions at which the leader epoch changes.
	epochs []position
}

// unpack returns what block holds from a position on. The records share no
// memory with block, because one of them would keep the whole answer alive.
func unpack(block *sarama.FetchResponseBlock, topic string, partition int32, from position, isolation sarama.IsolationLevel) fetched {
	var got fetched
	next, epoch := from.offset, from.epoch
	deliver := func(msg sarama.ConsumerMessage) {
		// A batch comes whole, so it may begin before the position.
		if msg.Offset >= from.offset {
			msg.Topic, msg.Partition, msg.Key, msg.Value = topic, partition, bytes.Clone(msg.Key), bytes.Clone(msg.Value)
			got.records = append(got.records, record{&msg, msg.Offset + 1})
		}
	}
	aborts := newAborts(block, isolation)
	for _, set := range block.RecordsSet {
		batch := set.RecordBatch
		if batch == nil {
			for _, msg := range legacyMessages(set.MsgSet) {
				deliver(msg)
				next = max(next, msg.Offset+1)
			}
			continue
		}
		if batch.PartialTrailingRecord {
			// The fetch's limit cut this batch short. Whatever came before it was empty.
			next = max(next, batch.FirstOffset)
			break
		}
		if batch.PartitionLeaderEpoch >= 0 && batch.PartitionLeaderEpoch != epoch {
			epoch = batch.PartitionLeaderEpoch
			got.epochs = append(got.epochs, position{offset: max(batch.FirstOffset, from.offset) + 1, log: from.log, epoch: epoch})
		}
		next = max(next, batch.LastOffset()+1)
		if aborts.hides(batch) {
			continue
		}
		for _, rec := range batch.Records {
			deliver(batchMessage(batch, rec))
		}
	}
	if len(block.RecordsSet) == 0 {
		next = max(next, afterEmptyBatches(block))
	}

	if n := len(got.records); n > 0 {
		got.records[n-1].next = next
	} else if next > from.offset {
		got.records = []record{{next: next}}
	}
	return got
}

func batchMessage(batch *sarama.RecordBatch, rec *sarama.Record) sarama.ConsumerMessage {
	msg := sarama.ConsumerMessage{
		Offset: batch.FirstOffset + rec.OffsetDelta, Key: rec.Key, Value: rec.Value,
		Timestamp: batch.FirstTimestamp.Add(rec.TimestampDelta), Headers: rec.Headers,
	}
	if batch.LogAppendTime {
		msg.Timestamp = batch.MaxTimestamp
	}
	for _, h := range msg.Headers {
		h.Key, h.Value = bytes.Clone(h.Key), bytes.Clone(h.Value)
	}
	return msg
}

// legacyMessages reads the format before Kafka 0.11, which an old topic may still hold.
func legacyMessages(set *sarama.MessageSet) (msgs []sarama.ConsumerMessage) {
	for _, outer := range set.Messages {
		inner := outer.Messages()
		for _, m := range inner {
			offset := m.Offset
			if m.Msg.Version >= 1 {
				// Inner offsets are relative, and the outer one is that of the last.
				offset += outer.Offset - inner[len(inner)-1].Offset
			}
			msgs = append(msgs, sarama.ConsumerMessage{Offset: offset, Key: m.Msg.Key, Value: m.Msg.Value, Timestamp: m.Msg.Timestamp})
		}
	}
	return msgs
}

// afterEmptyBatches returns the offset after a block in which compaction has
// left only empty batches, or 0. sarama drops such batches and keeps that offset
// in a private field. A guess would not do: a block is also empty when the
// fetch's limit was used up, and passing over that would lose records.
func afterEmptyBatches(block *sarama.FetchResponseBlock) int64 {
	if next := reflect.ValueOf(block).Elem().FieldByName("recordsNextOffset"); next.Kind() == reflect.Pointer && next.Elem().CanInt() {
		return next.Elem().Int()
	}
	return 0
}

// aborts follows the aborted transactions along a block's batches.
type aborts struct {
	// ahead has those that have not begun, in order.
	ahead []*sarama.AbortedTransaction
	// open has the producers that are inside one.
	open map[int64]bool
}

func newAborts(block *sarama.FetchResponseBlock, isolation sarama.IsolationLevel) *aborts {
	a := &aborts{open: map[int64]bool{}}
	if isolation == sarama.ReadCommitted {
		a.ahead = slices.SortedFunc(slices.Values(block.AbortedTransactions), func(x, y *sarama.AbortedTransaction) int {
			return cmp.Compare(x.FirstOffset, y.FirstOffset)
		})
	}
	return a
}

// hides reports whether batch is aborted, or is the marker that ends a transaction.
func (a *aborts) hides(batch *sarama.RecordBatch) bool {
	for len(a.ahead) > 0 && a.ahead[0].FirstOffset <= batch.LastOffset() {
		a.open[a.ahead[0].ProducerID], a.ahead = true, a.ahead[1:]
	}
	if !batch.Control {
		return batch.IsTransactional && a.open[batch.ProducerID]
	}
	// A marker's key is a version and a type, of two bytes each.
	for _, marker := range batch.Records {
		if len(marker.Key) >= 4 && sarama.ControlRecordType(binary.BigEndian.Uint16(marker.Key[2:])) == sarama.ControlRecordAbort {
			delete(a.open, batch.ProducerID)
		}
	}
	return true
}
