package tables

import (
	"cmp"
	"context"
	"iter"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/backoff"
	"github.com/oncemill/oncemill/internal/database"
	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/database/dialect"
	"github.com/oncemill/oncemill/internal/database/schema"
)

// Records is the idempotent_record tables, one per shard, and their archive.
// Every statement that lists their columns is in this file or in consumers_merge.go.
type Records struct {
	db      *database.DB
	shards  []recordSQL
	archive recordSQL
}

// Record is what a claim inserts.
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
}

// StoredRecord is a record with all its columns.
type StoredRecord struct {
	Record
	// Token is random for each transaction that claims, and 0 for an imported record.
	Token int64
	// CreatedAt is in Unix milliseconds.
	CreatedAt int64
}

// recordSQL is the statements on one table.
type recordSQL struct {
	claimOne, claimSeveral                                string
	find, byID, byPrefixAndID, firstPage, pageAfter, copy string
	prune                                                 pruneSQL
	inspect                                               recordInspectSQL
}

func newRecords(db *database.DB) *Records {
	r := &Records{db: db, archive: renderRecordSQL(db, db.Layout().Archive())}
	for _, shard := range db.Layout().Records {
		r.shards = append(r.shards, renderRecordSQL(db, shard.Name))
	}
	return r
}

func renderRecordSQL(db *database.DB, table string) recordSQL {
	render := renderer(db, table)
	return recordSQL{
		// MySQL avoids ON DUPLICATE KEY UPDATE, whose row count cannot tell new from old
		// under clientFoundRows. PostgreSQL's placeholders are numbered already, because
		// every message runs this statement.
		claimOne: render(`
			INSERT INTO {{table}} (consumer, biz_type, biz_id, execute_time, message_id, topic, msg_partition, msg_offset, fingerprint, token)
			{{if eq dialect "postgres"}} VALUES ($1,$2,$3,$4,$5,$6,$7,$8,$9,$10) {{else}} VALUES (?,?,?,?,?,?,?,?,?,?) {{end}}
			{{if ne dialect "mysql"}} ON CONFLICT (consumer, biz_type, biz_id, execute_time) DO NOTHING {{end}}`),
		// MySQL's IGNORE would also cut an over-long key, so the caller checks every length.
		claimSeveral: render(`
			INSERT {{if eq dialect "mysql"}} IGNORE {{end}}
			INTO {{table}} (consumer, biz_type, biz_id, execute_time, message_id, topic, msg_partition, msg_offset, fingerprint, token)
			{{if eq dialect "postgres"}}
				SELECT *, $10::bigint FROM unnest($1::bytea[], $2::bytea[], $3::bytea[], $4::bigint[],
					$5::bytea[], $6::bytea[], $7::bytea[], $8::bigint[], $9::bytea[])
			{{else}}
				VALUES ...
			{{end}}
			{{if ne dialect "mysql"}} ON CONFLICT (consumer, biz_type, biz_id, execute_time) DO NOTHING {{end}}`),
		find: render(`
			SELECT biz_id, fingerprint, token, message_id, topic, msg_partition, msg_offset FROM {{table}}
			WHERE consumer = ? AND biz_type = ? AND execute_time = ? AND biz_id IN (...)`),
		byID: render(`
			SELECT consumer, biz_type, biz_id, execute_time, message_id, topic, msg_partition, msg_offset, fingerprint, token, {{millis "created_at"}}
			FROM {{table}} WHERE biz_id IN (...) LIMIT ?`),
		byPrefixAndID: render(`
			SELECT consumer, biz_type, biz_id, execute_time, message_id, topic, msg_partition, msg_offset, fingerprint, token, {{millis "created_at"}}
			FROM {{table}} WHERE consumer = ? AND biz_type = ? AND biz_id IN (...) LIMIT ?`),
		firstPage: render(`
			SELECT consumer, biz_type, biz_id, execute_time, message_id, topic, msg_partition, msg_offset, fingerprint, token, {{millis "created_at"}}
			FROM {{table}} ORDER BY consumer, biz_type, biz_id, execute_time LIMIT ?`),
		// MySQL uses no index to compare whole rows.
		pageAfter: render(`
			SELECT consumer, biz_type, biz_id, execute_time, message_id, topic, msg_partition, msg_offset, fingerprint, token, {{millis "created_at"}}
			FROM {{table}}
			{{if eq dialect "mysql"}}
				WHERE consumer > ? OR (consumer = ? AND (biz_type > ? OR (biz_type = ? AND (biz_id > ? OR (biz_id = ? AND execute_time > ?)))))
			{{else}}
				WHERE (consumer, biz_type, biz_id, execute_time) > (?,?,?,?)
			{{end}}
			ORDER BY consumer, biz_type, biz_id, execute_time LIMIT ?`),
		copy: render(`
			INSERT INTO {{table}} (consumer, biz_type, biz_id, execute_time, message_id, topic, msg_partition, msg_offset, fingerprint, token, created_at)
			VALUES ...
			{{onConflict "consumer, biz_type, biz_id, execute_time"}} token = {{table}}.token`),
		prune:   renderPruneSQL(db.Syntax().Name, render),
		inspect: renderRecordInspectSQL(render),
	}
}

// read runs a statement that selects whole records.
func (r *Records) read(ctx context.Context, query string, args ...any) ([]StoredRecord, error) {
	var all []StoredRecord
	err := r.db.Query(ctx, r.db.Pool(), func(scan dbconn.Scan) error {
		all = append(all, StoredRecord{})
		s := &all[len(all)-1]
		return scan(dbconn.Text(&s.Key.Consumer), dbconn.Text(&s.Key.BizType), dbconn.Text(&s.Key.BizID), &s.Key.ExecuteTime,
			dbconn.Text(&s.MessageID), dbconn.Text(&s.Topic), dbconn.Text(&s.Partition), &s.Offset, &s.Fingerprint, &s.Token, &s.CreatedAt)
	}, query, args...)
	return all, err
}

// Shards is the number of record tables.
func (r *Records) Shards() int { return len(r.shards) }

func (r *Records) shardOf(bizID string) *recordSQL { return &r.shards[r.db.Layout().Shard(bizID)] }

// ByShard yields the records of each shard, sorted by key. Every transaction takes
// its keys in this one order, so claims do not deadlock with each other.
func (r *Records) ByShard(records []Record) iter.Seq[[]Record] {
	return func(yield func([]Record) bool) {
		if len(records) == 1 {
			yield(records)
			return
		}
		for _, batch := range r.sortIntoShards(records) {
			if len(batch) > 0 && !yield(batch) {
				return
			}
		}
	}
}

func (r *Records) sortIntoShards(records []Record) [][]Record {
	layout := r.db.Layout()
	shards := make([][]Record, len(r.shards))
	for i := range records {
		shard := layout.Shard(records[i].Key.BizID)
		if shards[shard] == nil {
			shards[shard] = make([]Record, 0, len(records)/len(shards))
		}
		shards[shard] = append(shards[shard], records[i])
	}
	for _, batch := range shards {
		slices.SortFunc(batch, func(a, b Record) int {
			return cmp.Or(strings.Compare(a.Key.Consumer, b.Key.Consumer), strings.Compare(a.Key.BizType, b.Key.BizType),
				strings.Compare(a.Key.BizID, b.Key.BizID), cmp.Compare(a.Key.ExecuteTime, b.Key.ExecuteTime))
		})
	}
	return shards
}

// Claim inserts the records whose keys are new, and waits for any open transaction
// that holds one of the keys. batch is from [Records.ByShard]. If fewer are inserted
// than were given, the others are duplicates, and [Records.Find] says whose they are.
func (r *Records) Claim(ctx context.Context, tx dbconn.Querier, batch []Record, token int64) (dialect.Claimed, error) {
	d, server, sql, n := r.db.Dialect(), r.db.Settings(), r.shardOf(batch[0].Key.BizID), len(batch)
	if n > 1 && r.db.Syntax().Name == "postgres" {
		return d.Claim(ctx, tx, server, sql.claimSeveral, claimArrays(batch, token), n)
	}
	args := make([]any, 0, 10*n)
	for i := range batch {
		args = batch[i].appendValues(args, token)
	}
	if n > 1 {
		return d.Claim(ctx, tx, server, withList(sql.claimSeveral, "(?,?,?,?,?,?,?,?,?,?)", n), args, n)
	}
	return d.Claim(ctx, tx, server, sql.claimOne, args, n)
}

// appendValues adds the arguments for one row of an INSERT.
func (r *Record) appendValues(args []any, token int64) []any {
	return append(args, []byte(r.Key.Consumer), []byte(r.Key.BizType), []byte(r.Key.BizID), r.Key.ExecuteTime,
		[]byte(r.MessageID), []byte(r.Topic), []byte(r.Partition), r.Offset, dialect.NotNull(r.Fingerprint), token)
}

// claimArrays gives an array per column, so that one prepared statement serves
// any number of records.
func claimArrays(records []Record, token int64) []any {
	all := make([]byte, 0, 128*len(records)) // the values share it, which saves an allocation for each
	text := func(field func(*Record) string) [][]byte {
		column := make([][]byte, len(records))
		for i := range records {
			start := len(all)
			all = append(all, field(&records[i])...)
			column[i] = all[start:]
		}
		return column
	}
	executeTimes, offsets, fingerprints := make([]int64, len(records)), make([]int64, len(records)), make([][]byte, len(records))
	for i := range records {
		executeTimes[i], offsets[i], fingerprints[i] = records[i].Key.ExecuteTime, records[i].Offset, dialect.NotNull(records[i].Fingerprint)
	}
	return []any{
		text(func(r *Record) string { return r.Key.Consumer }),
		text(func(r *Record) string { return r.Key.BizType }),
		text(func(r *Record) string { return r.Key.BizID }),
		executeTimes,
		text(func(r *Record) string { return r.MessageID }),
		text(func(r *Record) string { return r.Topic }),
		text(func(r *Record) string { return r.Partition }),
		offsets,
		fingerprints,
		token,
	}
}

// Find calls each with what is stored under the keys of batch, which must all be in
// one shard. It passes over a key that has no record, and does not read CreatedAt.
func (r *Records) Find(ctx context.Context, q dbconn.Querier, batch []Record, each func(*StoredRecord)) error {
	// Keys that differ only in their id share one IN list, which plans far
	// faster than a term per key.
	ids := map[oncemill.Key][]any{}
	for i := range batch {
		rest := batch[i].Key
		rest.BizID = ""
		ids[rest] = append(ids[rest], []byte(batch[i].Key.BizID))
	}
	find := r.shardOf(batch[0].Key.BizID).find
	for rest, list := range ids {
		err := r.db.Query(ctx, q, func(scan dbconn.Scan) error {
			s := StoredRecord{Record: Record{Key: rest}}
			err := scan(dbconn.Text(&s.Key.BizID), &s.Fingerprint, &s.Token,
				dbconn.Text(&s.MessageID), dbconn.Text(&s.Topic), dbconn.Text(&s.Partition), &s.Offset)
			if err == nil {
				each(&s)
			}
			return err
		}, withList(find, "?", len(list)), append([]any{[]byte(rest.Consumer), []byte(rest.BizType), rest.ExecuteTime}, list...)...)
		if err != nil {
			return err
		}
	}
	return nil
}

// Incarnation changes when the server restarts or is replaced, and when the record
// tables are made again. It is empty if the database is a file.
func (r *Records) Incarnation(ctx context.Context) (string, error) {
	if r.db.Server() == nil {
		return "", nil
	}
	return r.db.Server().Incarnation(ctx, r.db.Pool(), r.db.Layout().Records[0].Name)
}

const copyChunk = 1000

// Copy writes records, whose keys must be valid and distinct, to their shards. A
// key that is already there is left as it is, so a failed copy may be repeated.
func (r *Records) Copy(ctx context.Context, records []StoredRecord) error {
	layout := r.db.Layout()
	shards := make([][]StoredRecord, len(r.shards))
	for _, s := range records {
		shard := layout.Shard(s.Key.BizID)
		shards[shard] = append(shards[shard], s)
	}
	row := renderer(r.db, "")(`(?,?,?,?,?,?,?,?,?,?,{{fromMillis}})`)
	for shard, all := range shards {
		for chunk := range slices.Chunk(all, copyChunk) {
			var args []any
			for _, s := range chunk {
				args = append(s.appendValues(args, s.Token), s.CreatedAt)
			}
			if _, err := r.db.Exec(ctx, r.db.Pool(), withList(r.shards[shard].copy, row, len(chunk)), args...); err != nil {
				return err
			}
		}
	}
	return nil
}

// Import copies keys, which must be valid and distinct, as records that no claim
// wrote. It tries again after a deadlock with a consumer that is claiming the same keys.
func (r *Records) Import(ctx context.Context, keys []oncemill.Key, createdAt time.Time) error {
	const tries = 10
	records := make([]StoredRecord, len(keys))
	for i, key := range keys {
		records[i] = StoredRecord{Record: Record{Key: key, Offset: -1}, CreatedAt: createdAt.UnixMilli()}
	}
	for try := 1; ; try++ {
		err := r.Copy(ctx, records)
		if err == nil || try == tries || r.db.Dialect().Classify(err) != dialect.Conflict ||
			!backoff.Sleep(ctx, backoff.Delay(try, 10*time.Millisecond, time.Second)) {
			return err
		}
	}
}

// Reshard moves the records from one table to the shards of l.
func Reshard(ctx context.Context, pool dbconn.Pool, d dialect.Dialect, l schema.Layout) error {
	// The copy needs no confirming, so the plain kind of DB will do. It is followed by
	// a count, and by a commit that a standby can only have if it also has the copy.
	records := newRecords(database.ForReading(pool, d, l, slog.Default()))
	return schema.Reshard(ctx, pool, d, l, records.copyFrom)
}

// copyFrom copies a whole record table to the shards. It reads pages in key order,
// so that it needs only one connection at a time.
func (r *Records) copyFrom(ctx context.Context, table string) error {
	const pageSize = 5000
	from := renderRecordSQL(r.db, table)
	page, err := r.read(ctx, from.firstPage, pageSize)
	for err == nil && len(page) > 0 {
		if err := r.Copy(ctx, page); err != nil {
			return err
		}
		last := page[len(page)-1].Key
		consumer, bizType, bizID := []byte(last.Consumer), []byte(last.BizType), []byte(last.BizID)
		after := []any{consumer, bizType, bizID}
		if r.db.Syntax().Name == "mysql" {
			after = []any{consumer, consumer, bizType, bizType, bizID, bizID}
		}
		page, err = r.read(ctx, from.pageAfter, append(after, last.ExecuteTime, pageSize)...)
	}
	return err
}

// pruneSQL removes the oldest records of one table, and passes over locked ones.
//
// A record that has a dead letter or a waiting row stays, because without it that
// message would be applied again. Each condition is a scalar subquery, because a planner may turn
// NOT EXISTS into a join that reads either table whole.
type pruneSQL struct {
	// choose is set where the other two take keys, in place of a time and a limit.
	choose string
	// archive copies the records. On PostgreSQL it also removes them.
	archive string
	remove  string
}

func renderPruneSQL(dialectName string, render func(string) string) pruneSQL {
	switch dialectName {
	case "postgres":
		// A ctid is a row's address within one partition, so it takes a tableoid to
		// name the row. The first condition has each partition fetch by address,
		// and IS TRUE keeps the second from becoming a join, which could be quadratic.
		return pruneSQL{
			archive: render(`
				WITH chosen AS MATERIALIZED (
					SELECT tableoid, ctid FROM {{table}} WHERE created_at < {{fromMillis}}
					AND (SELECT 1 FROM {{.DeadLetters}} d WHERE d.biz_id = {{table}}.biz_id AND d.consumer = {{table}}.consumer
						AND d.biz_type = {{table}}.biz_type AND d.execute_time = {{table}}.execute_time LIMIT 1) IS NULL
					AND (SELECT 1 FROM {{.Waiting}} w WHERE w.biz_id = {{table}}.biz_id AND w.consumer = {{table}}.consumer
						AND w.biz_type = {{table}}.biz_type AND w.execute_time = {{table}}.execute_time LIMIT 1) IS NULL
					ORDER BY created_at LIMIT ? FOR UPDATE SKIP LOCKED),
				moved AS (
					DELETE FROM {{table}}
					WHERE ctid = ANY (ARRAY(SELECT ctid FROM chosen)) AND ((tableoid, ctid) IN (SELECT tableoid, ctid FROM chosen)) IS TRUE
					RETURNING consumer, biz_type, biz_id, execute_time, message_id, topic, msg_partition, msg_offset, fingerprint, token, created_at)
				INSERT INTO {{.Archive}} (consumer, biz_type, biz_id, execute_time, message_id, topic, msg_partition, msg_offset, fingerprint, token, created_at)
				SELECT * FROM moved`),
			remove: render(`
				WITH chosen AS MATERIALIZED (
					SELECT tableoid, ctid FROM {{table}} WHERE created_at < {{fromMillis}}
					AND (SELECT 1 FROM {{.DeadLetters}} d WHERE d.biz_id = {{table}}.biz_id AND d.consumer = {{table}}.consumer
						AND d.biz_type = {{table}}.biz_type AND d.execute_time = {{table}}.execute_time LIMIT 1) IS NULL
					AND (SELECT 1 FROM {{.Waiting}} w WHERE w.biz_id = {{table}}.biz_id AND w.consumer = {{table}}.consumer
						AND w.biz_type = {{table}}.biz_type AND w.execute_time = {{table}}.execute_time LIMIT 1) IS NULL
					ORDER BY created_at LIMIT ? FOR UPDATE SKIP LOCKED)
				DELETE FROM {{table}}
				WHERE ctid = ANY (ARRAY(SELECT ctid FROM chosen)) AND ((tableoid, ctid) IN (SELECT tableoid, ctid FROM chosen)) IS TRUE`),
		}
	case "mysql":
		// The rows are chosen first, because DELETE cannot pass over locked ones. They are
		// then joined, which makes each key one seek. Given a list of keys, DELETE may scan
		// the table despite any hint, and wait for every open claim.
		return pruneSQL{
			choose: render(`
				SELECT consumer, biz_type, biz_id, execute_time FROM {{table}} {{useIndex "_created"}} WHERE created_at < {{fromMillis}}
				AND (SELECT 1 FROM {{.DeadLetters}} d WHERE d.biz_id = {{table}}.biz_id AND d.consumer = {{table}}.consumer
					AND d.biz_type = {{table}}.biz_type AND d.execute_time = {{table}}.execute_time LIMIT 1) IS NULL
				AND (SELECT 1 FROM {{.Waiting}} w WHERE w.biz_id = {{table}}.biz_id AND w.consumer = {{table}}.consumer
					AND w.biz_type = {{table}}.biz_type AND w.execute_time = {{table}}.execute_time LIMIT 1) IS NULL
				ORDER BY created_at LIMIT ? FOR UPDATE SKIP LOCKED`),
			archive: render(`
				INSERT INTO {{.Archive}} (consumer, biz_type, biz_id, execute_time, message_id, topic, msg_partition, msg_offset, fingerprint, token, created_at)
				SELECT consumer, biz_type, biz_id, execute_time, message_id, topic, msg_partition, msg_offset, fingerprint, token, created_at
				FROM (SELECT ? AS c, ? AS t, ? AS i, ? AS e ...) chosen
				STRAIGHT_JOIN {{table}} r {{useIndex ""}} ON (consumer, biz_type, biz_id, execute_time) = (c, t, i, e)`),
			// MariaDB's sql_safe_updates takes the list of keys for a table that is scanned. MySQL skips the comment.
			remove: render(`
				/*M! SET STATEMENT sql_safe_updates = 0 FOR */ DELETE r
				FROM (SELECT ? AS c, ? AS t, ? AS i, ? AS e ...) chosen
				STRAIGHT_JOIN {{table}} r {{useIndex ""}} ON (consumer, biz_type, biz_id, execute_time) = (c, t, i, e)`),
		}
	}
	// The order is total, so both statements choose the same rows.
	return pruneSQL{
		archive: render(`
			INSERT INTO {{.Archive}} (consumer, biz_type, biz_id, execute_time, message_id, topic, msg_partition, msg_offset, fingerprint, token, created_at)
			SELECT consumer, biz_type, biz_id, execute_time, message_id, topic, msg_partition, msg_offset, fingerprint, token, created_at
			FROM {{table}} WHERE created_at < {{fromMillis}}
			AND (SELECT 1 FROM {{.DeadLetters}} d WHERE d.biz_id = {{table}}.biz_id AND d.consumer = {{table}}.consumer
				AND d.biz_type = {{table}}.biz_type AND d.execute_time = {{table}}.execute_time LIMIT 1) IS NULL
			AND (SELECT 1 FROM {{.Waiting}} w WHERE w.biz_id = {{table}}.biz_id AND w.consumer = {{table}}.consumer
				AND w.biz_type = {{table}}.biz_type AND w.execute_time = {{table}}.execute_time LIMIT 1) IS NULL
			ORDER BY created_at, consumer, biz_type, biz_id, execute_time LIMIT ?`),
		remove: render(`
			DELETE FROM {{table}} WHERE (consumer, biz_type, biz_id, execute_time) IN (
				SELECT consumer, biz_type, biz_id, execute_time FROM {{table}} WHERE created_at < {{fromMillis}}
				AND (SELECT 1 FROM {{.DeadLetters}} d WHERE d.biz_id = {{table}}.biz_id AND d.consumer = {{table}}.consumer
					AND d.biz_type = {{table}}.biz_type AND d.execute_time = {{table}}.execute_time LIMIT 1) IS NULL
				AND (SELECT 1 FROM {{.Waiting}} w WHERE w.biz_id = {{table}}.biz_id AND w.consumer = {{table}}.consumer
					AND w.biz_type = {{table}}.biz_type AND w.execute_time = {{table}}.execute_time LIMIT 1) IS NULL
				ORDER BY created_at, consumer, biz_type, biz_id, execute_time LIMIT ?)`),
	}
}

// PruneChunk is the records that one step of pruning removes.
type PruneChunk struct {
	// Shard counts from 0 up to [Records.Shards].
	Shard int
	// Before is the time by which they were made.
	Before time.Time
	Limit  int
	// Archive is set if the archive gets a copy of them.
	Archive bool
}

// Prune removes a chunk of records, oldest first, and returns how many. It leaves
// those that are locked, or have a dead letter or a waiting row.
func (r *Records) Prune(ctx context.Context, tx dbconn.Querier, c PruneChunk) (int64, error) {
	sql, args := r.shards[c.Shard].prune, []any{c.Before.UnixMilli(), c.Limit}
	if sql.choose != "" {
		var keys []any
		err := r.db.Query(ctx, tx, func(scan dbconn.Scan) error {
			var consumer, bizType, bizID []byte
			var executeTime int64
			err := scan(&consumer, &bizType, &bizID, &executeTime)
			keys = append(keys, consumer, bizType, bizID, executeTime)
			return err
		}, sql.choose, args...)
		if err != nil || len(keys) == 0 {
			return 0, err
		}
		moreKeys := strings.Repeat("UNION ALL SELECT ?,?,?,? ", len(keys)/4-1)
		sql.archive, sql.remove, args = withList(sql.archive, moreKeys, 1), withList(sql.remove, moreKeys, 1), keys
	}
	if c.Archive {
		if n, err := r.db.Exec(ctx, tx, sql.archive, args...); err != nil || r.db.Syntax().Name == "postgres" {
			return n, err
		}
	}
	return r.db.Exec(ctx, tx, sql.remove, args...)
}
