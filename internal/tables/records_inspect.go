package tables

import (
	"context"
	"strings"
	"time"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/database/dbconn"
)

// recordInspectSQL is what operators ask of one record table: traces and counts.
type recordInspectSQL struct {
	firstPrefix, nextBizType, nextConsumer              string
	count, countBetween, countByConsumer, countImported string
}

func renderRecordInspectSQL(render func(string) string) recordInspectSQL {
	return recordInspectSQL{
		firstPrefix:  render(`SELECT consumer, biz_type FROM {{table}} ORDER BY consumer, biz_type LIMIT 1`),
		nextBizType:  render(`SELECT consumer, biz_type FROM {{table}} WHERE consumer = ? AND biz_type > ? ORDER BY consumer, biz_type LIMIT 1`),
		nextConsumer: render(`SELECT consumer, biz_type FROM {{table}} WHERE consumer > ? ORDER BY consumer, biz_type LIMIT 1`),

		count:           render(`SELECT count(*) FROM {{table}}`),
		countBetween:    render(`SELECT count(*) FROM {{table}} WHERE created_at >= {{fromMillis}} AND created_at < {{fromMillis}}`),
		countByConsumer: render(`SELECT consumer, count(*) FROM {{table}} GROUP BY consumer`),
		countImported:   render(`SELECT count(*) FROM {{table}} WHERE consumer = ? AND token = 0`),
	}
}

// MaxPrefixes is the number of consumers and types at which one scan of a record
// table becomes cheaper than more round trips.
const MaxPrefixes = 500

// prefix is the part of a record's primary key that comes before the id.
type prefix struct{ consumer, bizType string }

// WithBizID returns up to limit records of one id, of any consumer and type.
//
// There is no index on the id alone, because it would slow every claim. So this
// skips through the primary key, and looks for the id under each prefix.
func (r *Records) WithBizID(ctx context.Context, bizID string, limit int) ([]StoredRecord, error) {
	shard := r.shardOf(bizID)
	prefixes, err := r.prefixes(ctx, &shard.inspect)
	if err != nil {
		return nil, err
	}
	if len(prefixes) > MaxPrefixes {
		return r.read(ctx, shard.byID, []byte(bizID), limit)
	}
	var all []StoredRecord
	for _, p := range prefixes {
		found, err := r.read(ctx, shard.byPrefixAndID, []byte(p.consumer), []byte(p.bizType), []byte(bizID), limit)
		if err != nil {
			return nil, err
		}
		if all = append(all, found...); len(all) >= limit {
			return all[:limit], nil
		}
	}
	return all, nil
}

// prefixes stops once it has more than MaxPrefixes. It compares one column at a
// time, because given (a, b) > (?, ?) MySQL and SQLite walk the rows it skips.
func (r *Records) prefixes(ctx context.Context, sql *recordInspectSQL) ([]prefix, error) {
	var all []prefix
	next := func(query string, args ...any) (found bool, err error) {
		err = r.db.Query(ctx, r.db.Pool(), func(scan dbconn.Scan) error {
			all, found = append(all, prefix{}), true
			return scan(dbconn.Text(&all[len(all)-1].consumer), dbconn.Text(&all[len(all)-1].bizType))
		}, query, args...)
		return found, err
	}
	found, err := next(sql.firstPrefix)
	for found && err == nil && len(all) <= MaxPrefixes {
		last := all[len(all)-1]
		if found, err = next(sql.nextBizType, []byte(last.consumer), []byte(last.bizType)); !found && err == nil {
			found, err = next(sql.nextConsumer, []byte(last.consumer))
		}
	}
	return all, err
}

// ArchivedWithBizID returns up to limit archived records of one id.
func (r *Records) ArchivedWithBizID(ctx context.Context, bizID string, limit int) ([]StoredRecord, error) {
	return r.read(ctx, r.archive.byID, []byte(bizID), limit)
}

func (r *Records) count(ctx context.Context, query string, args ...any) (n int64, err error) {
	err = r.db.Query(ctx, r.db.Pool(), func(scan dbconn.Scan) error { return scan(&n) }, query, args...)
	return n, err
}

// CountBetween counts the records made from one time up to another. It reads their
// index, and adds up the shards in one round trip.
func (r *Records) CountBetween(ctx context.Context, from, to time.Time) (int64, error) {
	var counts []string
	var args []any
	for i := range r.shards {
		counts = append(counts, "("+r.shards[i].inspect.countBetween+")")
		args = append(args, from.UnixMilli(), to.UnixMilli())
	}
	return r.count(ctx, "SELECT "+strings.Join(counts, " + "), args...)
}

// CountByConsumer counts exactly, so it reads every record.
func (r *Records) CountByConsumer(ctx context.Context) (map[string]int64, error) {
	counts := map[string]int64{}
	for i := range r.shards {
		err := r.db.Query(ctx, r.db.Pool(), func(scan dbconn.Scan) error {
			var consumer string
			var n int64
			err := scan(dbconn.Text(&consumer), &n)
			counts[consumer] += n
			return err
		}, r.shards[i].inspect.countByConsumer)
		if err != nil {
			return nil, err
		}
	}
	return counts, nil
}

// CountImported counts a consumer's records that no claim wrote.
func (r *Records) CountImported(ctx context.Context, consumer string) (total int64, err error) {
	for i := range r.shards {
		n, err := r.count(ctx, r.shards[i].inspect.countImported, []byte(consumer))
		if err != nil {
			return 0, err
		}
		total += n
	}
	return total, nil
}

// CountArchived counts the archive.
func (r *Records) CountArchived(ctx context.Context) (int64, error) {
	return r.count(ctx, r.archive.inspect.count)
}

// Of returns the record of a key, or nil.
func (r *Records) Of(ctx context.Context, key oncemill.Key) (*StoredRecord, error) {
	// A key's record is one of those that differ only in their executeTime.
	found, err := r.read(ctx, r.shardOf(key.BizID).byPrefixAndID, []byte(key.Consumer), []byte(key.BizType), []byte(key.BizID), AllBytes)
	for i := range found {
		if found[i].Key == key {
			return &found[i], err
		}
	}
	return nil, err
}
