package engine

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/database/dialect"
)

// Record is one row of a record table.
type Record = dialect.Record

// MaxClaim is the most records that one transaction may claim.
const MaxClaim = 1024

// Outcome is what became of one key.
type Outcome int

const (
	// Applied means that the key was new and its work has committed.
	Applied Outcome = iota
	// Duplicate means that the key had been applied before.
	Duplicate
	// Mismatch is a duplicate whose first content was another.
	Mismatch
	// Voided means that the key was closed without being applied.
	Voided
	// Stranded means that the record is from an abandoned transaction, which some
	// handler must have committed. Its work may not have been done.
	Stranded
)

// Void is the fingerprint of a record that closes its key without applying it.
const Void = "void"

// Repeat judges a repeated key by its first and its present fingerprint.
func Repeat(first, present []byte) Outcome {
	switch {
	case string(first) == Void:
		return Voided
	case len(first) == 0 || len(present) == 0 || string(present) == Void || bytes.Equal(first, present):
		return Duplicate
	}
	return Mismatch
}

// stored is what a record says about who wrote it. token is random for each
// transaction, and 0 for an imported record.
type stored struct {
	// fingerprint is the claimant's own if its Matches accepts the record.
	fingerprint []byte
	token       int64
}

var errRecordVanished = errors.New("a claim was refused, yet its key has no record")

// claim inserts the records, and returns those that other transactions wrote first.
func (t *Tx) claim(records []Record) (existing map[oncemill.Key]stored, txID string, err error) {
	e := t.engine
	for table, batch := range e.byTable(records) {
		claimed, err := t.insert(table, batch)
		if err != nil {
			return nil, "", err
		}
		txID = cmp.Or(claimed.TxID, txID)
		if claimed.Inserted == len(batch) {
			continue
		}
		found, err := e.lookup(t.ctx, t.reader(), table, batch)
		if err != nil {
			return nil, "", err
		}
		if len(found) != len(batch) {
			return nil, "", errRecordVanished // pruned in between
		}
		maps.DeleteFunc(found, func(_ oncemill.Key, s stored) bool { return s.token == t.token })
		if existing == nil {
			existing = found
		} else {
			maps.Copy(existing, found)
		}
	}
	return existing, txID, nil
}

// byTable yields the records of each shard. Every transaction takes its keys
// in this one order, so claims do not deadlock with each other.
func (e *Engine) byTable(records []Record) func(yield func(string, []Record) bool) {
	layout := e.Layout()
	return func(yield func(string, []Record) bool) {
		if len(records) == 1 {
			yield(layout.RecordsOf(records[0].Key.BizID), records)
			return
		}
		shards := make([][]Record, len(layout.Records))
		for i := range records {
			shard := layout.Shard(records[i].Key.BizID)
			shards[shard] = append(shards[shard], records[i])
		}
		for shard, batch := range shards {
			slices.SortFunc(batch, func(a, b Record) int {
				return cmp.Or(strings.Compare(a.Key.Consumer, b.Key.Consumer), strings.Compare(a.Key.BizType, b.Key.BizType),
					strings.Compare(a.Key.BizID, b.Key.BizID), cmp.Compare(a.Key.ExecuteTime, b.Key.ExecuteTime))
			})
			if len(batch) > 0 && !yield(layout.Records[shard].Name, batch) {
				return
			}
		}
	}
}

func (e *Engine) lookup(ctx context.Context, q dbconn.Querier, table string, records []Record) (map[oncemill.Key]stored, error) {
	// Keys that differ only in their id share one IN list, which plans far
	// faster than a term per key.
	ids := map[oncemill.Key][]any{}
	claims := make(map[oncemill.Key]*Record, len(records))
	for i := range records {
		claims[records[i].Key] = &records[i]
		rest := records[i].Key
		rest.BizID = ""
		ids[rest] = append(ids[rest], []byte(records[i].Key.BizID))
	}
	found := make(map[oncemill.Key]stored, len(records))
	for key, list := range ids {
		err := e.Query(ctx, q, func(scan dbconn.Scan) error {
			var s stored
			var first Record
			err := scan(dbconn.Text(&key.BizID), &first.Fingerprint, &s.token,
				dbconn.Text(&first.MessageID), dbconn.Text(&first.Topic), dbconn.Text(&first.Partition), &first.Offset)
			s.fingerprint = first.Fingerprint
			if claim := claims[key]; claim != nil && claim.Matches != nil && Repeat(first.Fingerprint, claim.Fingerprint) == Mismatch && claim.Matches(&first) {
				s.fingerprint = claim.Fingerprint
			}
			found[key] = s
			return err
		}, "SELECT biz_id, fingerprint, token, message_id, topic, msg_partition, msg_offset FROM "+table+
			" WHERE consumer = ? AND biz_type = ? AND execute_time = ? AND biz_id IN ("+dialect.List("?", len(list))+")",
			append([]any{[]byte(key.Consumer), []byte(key.BizType), key.ExecuteTime}, list...)...)
		if err != nil {
			return nil, err
		}
	}
	return found, nil
}
