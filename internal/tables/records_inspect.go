package tables

import (
	"context"
	"slices"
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

// RecordSearch finds records by their id alone, for one trace.
//
// There is no index on the id alone, because it would slow every claim. So a search
// skips through a shard's primary key once, and then looks for ids under each prefix.
type RecordSearch struct {
	// Partial is set once a quick search has met a shard with more than [MaxPrefixes].
	Partial bool

	records  *Records
	quick    bool
	prefixes map[*recordSQL][]prefix
}

// NewSearch returns a search. One that is quick never scans a shard.
func (r *Records) NewSearch(quick bool) *RecordSearch {
	return &RecordSearch{records: r, quick: quick, prefixes: map[*recordSQL][]prefix{}}
}

// Find returns up to limit records that have one of the ids. Where a quick search cannot look
// under every prefix, it looks under the first ones, and the consumers and types of likely.
func (s *RecordSearch) Find(ctx context.Context, bizIDs []string, likely []oncemill.Key, limit int) ([]StoredRecord, error) {
	byShard := make([][]string, s.records.Shards())
	for _, id := range bizIDs {
		i := s.records.db.Layout().Shard(id)
		byShard[i] = append(byShard[i], id)
	}
	var all []StoredRecord
	for i, ids := range byShard {
		if len(ids) == 0 || len(all) >= limit {
			continue
		}
		found, err := s.findIn(ctx, &s.records.shards[i], ids, likely, limit-len(all))
		if err != nil {
			return nil, err
		}
		all = append(all, found...)
	}
	return all, nil
}

func (s *RecordSearch) findIn(ctx context.Context, shard *recordSQL, ids []string, likely []oncemill.Key, limit int) (all []StoredRecord, err error) {
	prefixes, known := s.prefixes[shard]
	if !known {
		if prefixes, err = s.records.prefixes(ctx, &shard.inspect); err != nil {
			return nil, err
		}
		s.prefixes[shard] = prefixes
	}
	if len(prefixes) > MaxPrefixes {
		if !s.quick {
			return s.records.read(ctx, withList(shard.byID, "?", len(ids)), append(appendAsBytes(nil, ids), limit)...)
		}
		s.Partial, prefixes = true, slices.Clip(prefixes)
		for _, key := range likely {
			if p := (prefix{key.Consumer, key.BizType}); len(prefixes) < 2*MaxPrefixes && !slices.Contains(prefixes, p) {
				prefixes = append(prefixes, p)
			}
		}
	}
	statement := withList(shard.byPrefixAndID, "?", len(ids))
	for _, p := range prefixes {
		found, err := s.records.read(ctx, statement, append(appendAsBytes([]any{[]byte(p.consumer), []byte(p.bizType)}, ids), limit)...)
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
	return r.read(ctx, withList(r.archive.byID, "?", 1), []byte(bizID), limit)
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
	found, err := r.read(ctx, withList(r.shardOf(key.BizID).byPrefixAndID, "?", 1),
		[]byte(key.Consumer), []byte(key.BizType), []byte(key.BizID), AllBytes)
	for i := range found {
		if found[i].Key == key {
			return &found[i], err
		}
	}
	return nil, err
}
