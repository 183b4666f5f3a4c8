package dialect

import (
	"strings"

	"github.com/oncemill/oncemill"
)

// Record is one row of an idempotent_record table.
type Record struct {
	Key       oncemill.Key
	MessageID string
	Topic     string
	Partition string
	Offset    int64
	// Fingerprint is a digest of the message's content. An empty one matches any.
	Fingerprint []byte
	// Matches is not stored, and may be nil. It reports whether the key's first
	// record was written for this content, although its fingerprint is another.
	Matches func(first *Record) bool
	// Abandoned is not stored. It lists the tokens of transactions that claimed
	// this key and were never told to commit.
	Abandoned []int64
}

// KeyColumns is the primary key of a record table.
const KeyColumns = "consumer, biz_type, biz_id, execute_time"

// RecordColumns is what a claim fills, in the order of [RecordValues].
const RecordColumns = KeyColumns + ", message_id, topic, msg_partition, msg_offset, fingerprint, token"

// StoredColumns is every column of a record table.
const StoredColumns = RecordColumns + ", created_at"

// RecordValues returns the VALUES list and the arguments that insert records.
func RecordValues(records []Record, token int64) (string, []any) {
	args := make([]any, 0, 10*len(records))
	for i := range records {
		r := &records[i]
		args = append(args,
			[]byte(r.Key.Consumer), []byte(r.Key.BizType), []byte(r.Key.BizID), r.Key.ExecuteTime,
			[]byte(r.MessageID), []byte(r.Topic), []byte(r.Partition), r.Offset, NotNull(r.Fingerprint), token)
	}
	return List("(?,?,?,?,?,?,?,?,?,?)", len(records)), args
}

// List joins n copies of item with commas. n is at least 1.
func List(item string, n int) string {
	return item + strings.Repeat(","+item, n-1)
}

// NotNull keeps a nil slice from being stored as NULL.
func NotNull(b []byte) []byte {
	if b == nil {
		return []byte{}
	}
	return b
}
