package inspect

import (
	"context"

	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/database/schema"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/ops/display"
)

// maxPrefixes is where one scan of the table becomes cheaper than more round trips.
const maxPrefixes = 500

// prefix is the part of a record's primary key that comes before the id.
type prefix struct{ consumer, bizType string }

// recordEvents has no index on the id alone, which would slow every claim. It
// skips through the primary key instead, and looks under each prefix.
func (s Store) recordEvents(ctx context.Context, bizID string) ([]Event, error) {
	layout := s.engine.Layout()
	table := layout.RecordsOf(bizID)
	prefixes, err := s.prefixes(ctx, table)
	if err != nil {
		return nil, err
	}
	if len(prefixes) > maxPrefixes {
		return s.records(ctx, table, "biz_id = ?", []byte(bizID))
	}
	var events []Event
	for _, p := range prefixes {
		found, err := s.records(ctx, table, "consumer = ? AND biz_type = ? AND biz_id = ?", []byte(p.consumer), []byte(p.bizType), []byte(bizID))
		if events = append(events, found...); err != nil || len(events) > MaxEvents {
			return events, err
		}
	}
	return events, nil
}

// prefixes stops once it has more than maxPrefixes. It compares one column at a
// time, because given (a, b) > (?, ?) MySQL and SQLite walk the rows it skips.
func (s Store) prefixes(ctx context.Context, table string) ([]prefix, error) {
	var all []prefix
	next := func(where string, args ...any) (found bool, err error) {
		err = s.query(ctx, func(scan dbconn.Scan) error {
			all, found = append(all, prefix{}), true
			return scan(dbconn.Text(&all[len(all)-1].consumer), dbconn.Text(&all[len(all)-1].bizType))
		}, "SELECT consumer, biz_type FROM "+table+where+" ORDER BY consumer, biz_type LIMIT 1", args...)
		return found, err
	}
	found, err := next("")
	for found && err == nil && len(all) <= maxPrefixes {
		last := all[len(all)-1]
		if found, err = next(" WHERE consumer = ? AND biz_type > ?", []byte(last.consumer), []byte(last.bizType)); !found && err == nil {
			found, err = next(" WHERE consumer > ?", []byte(last.consumer))
		}
	}
	return all, err
}

func (s Store) archiveEvents(ctx context.Context, bizID string) ([]Event, error) {
	events, err := s.records(ctx, s.engine.Layout().Archive(), "biz_id = ?", []byte(bizID))
	for i := range events {
		events[i].State = Archived
	}
	return events, err
}

func (s Store) records(ctx context.Context, table, where string, args ...any) ([]Event, error) {
	var events []Event
	err := s.query(ctx, func(scan dbconn.Scan) error {
		var r schema.StoredRecord
		err := r.Scan(scan)
		e := Event{
			Time: utc(r.CreatedAt), State: Applied, Consumer: display.Text(r.Key.Consumer), BizType: display.Text(r.Key.BizType),
			ExecuteTime: r.Key.ExecuteTime, MessageID: display.Text(r.MessageID), Topic: display.Text(r.Topic), Partition: display.Text(r.Partition),
		}
		if r.Offset >= 0 {
			e.Offset = &r.Offset
		}
		if string(r.Fingerprint) == engine.Void {
			e.State = Settled
		} else if r.Token == 0 {
			e.State = Imported
		}
		events = append(events, e)
		return err
	}, schema.SelectRecords(s.engine.Dialect(), table)+" WHERE "+where+" LIMIT ?", append(args, MaxEvents+1)...)
	return events, err
}
