package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/backoff"
	"github.com/oncemill/oncemill/internal/tables"
	"github.com/oncemill/oncemill/internal/wire"
)

const (
	waitingRows = 1_000_000
	// rowsPerKey is a head that has failed, and the rows behind it.
	rowsPerKey = 4
	// memoryLimit is in megabytes.
	memoryLimit = 200
	// waitingRoundFactor lengthens the rounds, so that each spans several ticks of the guard's poller.
	waitingRoundFactor = 2
)

// runWaiting measures healthy traffic beside a full waiting table of the same consumer, and beside an empty one.
func runWaiting(ctx context.Context, j *job) error {
	db, err := j.openDatabase(ctx, j.backend)
	if err != nil {
		return err
	}
	for _, name := range []string{"waiting", "overdue"} {
		if !j.wants(name) {
			continue
		}
		if err := db.compareWaiting(ctx, name); err != nil {
			return err
		}
	}
	return nil
}

func (db *database) compareWaiting(ctx context.Context, name string) error {
	j, size := db.job, db.job.scaled(waitingRows)
	full, empty := &neighbour{prefix: name + "_full_", overdue: name == "overdue"}, &neighbour{prefix: name + "_empty_"}
	for _, n := range []*neighbour{full, empty} {
		st, err := db.store(ctx, n.prefix, nil)
		if err != nil {
			return err
		}
		n.service = service{db: db, store: st, onBad: func() { n.tries.Add(1) }}
	}
	if err := db.fillWaiting(ctx, full.prefix+waitingTable, size, full.overdue); err != nil {
		return err
	}
	db.flush(ctx, full.prefix+waitingTable)

	resetPeakMemory()
	c := comparison{name, full.side(name + ", full table"), empty.side(name + ", empty table")}
	if err := j.alternate(ctx, c.ours, c.baseline); err != nil {
		return err
	}
	peak, peakErr := peakMemory()
	limited, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if err := db.awaitKept(limited, full.prefix, size); err != nil {
		return err
	}
	r := c.result()
	r.Note = fmt.Sprintf("tried %.0f waiting rows/s meanwhile", float64(full.timedTries)/full.timed.Seconds())
	j.report(r)
	if peakErr == nil {
		j.report(result{Name: name + "-memory", Unit: megabytes, Ours: peak, Limit: memoryLimit})
	}
	return peakErr
}

// fillWaiting stores bad orders as an outage of some hours would have left them. If they are
// overdue, each is the head of its own key, which gives the poller the most to do. If not,
// the heads come due evenly over the next hour.
func (db *database) fillWaiting(ctx context.Context, table string, size int, overdue bool) error {
	const failures, hour = 10, 3_600_000
	now, perKey := time.Now().UnixMilli(), rowsPerKey
	if overdue {
		now, perKey = now-hour-time.Minute.Milliseconds(), 1
	}
	keys := size / perKey
	ifHead := func(head, behind any) string {
		return fmt.Sprintf("CASE WHEN n < %d THEN %v ELSE %v END", keys, head, behind)
	}
	// The multiplier is a prime above any size, so the order of the due times is not that of the keys.
	due := fmt.Sprintf("%d + n * 2654435761 %% %d", now, hour)
	number, keyNumber := db.hex16("n"), db.hex16(fmt.Sprintf("n %% %d", keys))
	bytes := func(text string) string { return "'" + text + "'" + db.either("::bytea", "") }
	// expand is the SQL for text, with the row's number in place of each @ and its key's in place of each #.
	expand := func(text string) string {
		join := db.either(" || ", ", ")
		spliced := strings.NewReplacer("@", "'"+join+number+join+"'", "#", "'"+join+keyNumber+join+"'").Replace(text)
		return db.either("(", "CONCAT(") + "'" + spliced + "')"
	}
	template := orderMessage(badPrefix + "@")
	template.Metadata[oncemill.MetadataKey] = "#"
	id := expand(template.UUID)
	// This is [tables.KeyHash].
	keyHash := db.either(
		"(('x' || left(encode(sha256("+keyNumber+"), 'hex'), 16))::bit(64) >> 1)::bigint",
		"CAST(CONV(LEFT(SHA2("+keyNumber+", 256), 16), 16, 10) AS UNSIGNED) >> 1")
	var columns, values []string
	for column, value := range map[string]any{
		"letter_key": id, "letter_id": 0, "consumer": "'" + consumerName + "'", "biz_type": "'" + bizType + "'", "biz_id": id, "execute_time": 0,
		"key_hash": keyHash, "place": tables.PlaceOrdinary, "due_at": ifHead(due, tables.Never), "retry_at": ifHead(due, now), "lease_token": 0,
		"attempts": ifHead(failures, 0), "failures": ifHead(failures, 0), "last_error": ifHead(bytes(errBadOrder.Error()), bytes("")),
		"topic": "'" + bizType + "'", "message_id": id, "payload": expand(string(template.Payload)),
		"metadata": expand(string(wire.EncodeMetadata(template.Metadata))), "delivery": "''",
	} {
		columns, values = append(columns, column), append(values, fmt.Sprint(value))
	}
	return db.fill(ctx, table, strings.Join(columns, ", "), strings.Join(values, ", "), size)
}

// neighbour is the default guard on one set of tables.
type neighbour struct {
	service service
	prefix  string
	overdue bool

	// tries counts the runs of waiting rows, and timedTries those within the time timed.
	tries      atomic.Int64
	timedTries int64
	timed      time.Duration
}

func (n *neighbour) side(name string) *side {
	j := n.service.db.job
	return j.backlogSide(name, 2000, func(ctx context.Context, count int) (sample, error) {
		return n.round(ctx, waitingRoundFactor*count)
	})
}

// round starts the consumer ahead of the orders, so that it is already busy with the
// waiting rows. It stops it afterwards, so that they cost the other side nothing.
func (n *neighbour) round(ctx context.Context, count int) (_ sample, err error) {
	s, err := n.service.inMemory(ctx, defaultWindow)
	if err != nil {
		return sample{}, err
	}
	defer func() { err = errors.Join(err, s.broker.Close()) }()
	sent, t := s.db.job.orders.take(count), newBacklogTimer(count)
	stop, err := s.start(ctx, bizType, t)
	if err != nil {
		return sample{}, err
	}
	backoff.Sleep(ctx, s.db.job.round)
	for n.overdue && n.tries.Load() == 0 {
		if !backoff.Sleep(ctx, 10*time.Millisecond) {
			return sample{}, errors.Join(errors.New("no overdue row was tried"), stop())
		}
	}
	before := n.tries.Load()
	var got sample
	if err = fillTopic(s.broker, bizType, sent); err == nil {
		got, err = t.wait(ctx)
	}
	n.timedTries, n.timed = n.timedTries+n.tries.Load()-before, n.timed+got.took
	if err := errors.Join(err, stop()); err != nil {
		return got, err
	}
	return got, s.db.settle(ctx, sent, n.prefix+ourRecords)
}
