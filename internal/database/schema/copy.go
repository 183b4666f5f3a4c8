package schema

import (
	"context"
	"fmt"
	"slices"

	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/database/dialect"
)

// StoredRecord is a record with all its columns.
type StoredRecord struct {
	dialect.Record
	Token int64
	// CreatedAt is in Unix milliseconds.
	CreatedAt int64
}

// SelectRecords begins a query whose rows [StoredRecord.Scan] reads.
func SelectRecords(d dialect.Dialect, table string) string {
	return "SELECT " + dialect.RecordColumns + ", " + fmt.Sprintf(d.Syntax().ToMillis, "created_at") + " FROM " + table
}

// Scan reads one row of [SelectRecords].
func (r *StoredRecord) Scan(scan dbconn.Scan) error {
	return scan(dbconn.Text(&r.Key.Consumer), dbconn.Text(&r.Key.BizType), dbconn.Text(&r.Key.BizID), &r.Key.ExecuteTime,
		dbconn.Text(&r.MessageID), dbconn.Text(&r.Topic), dbconn.Text(&r.Partition), &r.Offset, &r.Fingerprint, &r.Token, &r.CreatedAt)
}

const copyChunk = 1000

// CopyRecords writes records, whose keys must be valid and distinct, to their
// shards. A key that is already there is left as it is.
func CopyRecords(ctx context.Context, x dbconn.Execer, d dialect.Dialect, l Layout, records []StoredRecord) error {
	shards := make([][]StoredRecord, len(l.Records))
	for _, r := range records {
		shard := l.Shard(r.Key.BizID)
		shards[shard] = append(shards[shard], r)
	}
	syntax := d.Syntax()
	for shard, all := range shards {
		table := l.Records[shard].Name
		for chunk := range slices.Chunk(all, copyChunk) {
			var args []any
			for _, r := range chunk {
				_, row := dialect.RecordValues([]dialect.Record{r.Record}, r.Token)
				args = append(append(args, row...), r.CreatedAt)
			}
			query, args := d.Bind("INSERT INTO "+table+" ("+dialect.StoredColumns+") VALUES "+
				dialect.List("(?,?,?,?,?,?,?,?,?,?,"+syntax.FromMillis+")", len(chunk))+" "+
				fmt.Sprintf(syntax.Upsert, dialect.KeyColumns, "token = "+table+".token"), args)
			if _, err := x.Exec(ctx, query, args...); err != nil {
				return err
			}
		}
	}
	return nil
}
