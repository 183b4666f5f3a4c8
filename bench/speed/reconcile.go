package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/tables"
	"github.com/oncemill/oncemill/internal/wire"
	"github.com/oncemill/oncemill/reconcile"
)

const (
	reconciledMessages = 1_000_000
	// reconcileLimit is in seconds.
	reconcileLimit = 60
	// lostEvery makes one message in so many missing, so that every page takes the slow way too.
	lostEvery = 500
	// memorySlack allows for the garbage collector, whose peak varies from run to run.
	memorySlack = 1.25
)

// runReconcile times one check of a full log, and then of one that is ten times as long.
func runReconcile(ctx context.Context, j *job) error {
	db, err := j.openDatabase(ctx, j.backend)
	if err != nil {
		return err
	}
	size := j.scaled(reconciledMessages)
	took, peak, err := db.timeReconcile(ctx, "small_", size)
	if err != nil {
		return err
	}
	note := func(size int, took time.Duration) string {
		return fmt.Sprintf("%d messages, %.0f/s", size, float64(size)/took.Seconds())
	}
	if j.wants("reconcile") {
		j.report(result{Name: "reconcile", Unit: seconds, Ours: took.Seconds(), Limit: reconcileLimit, Note: note(size, took)})
		j.report(result{Name: "reconcile-memory", Unit: megabytes, Ours: peak, Limit: memoryLimit})
	}
	if !j.wants("reconcile-large") {
		return nil
	}
	if err := db.exec(ctx, "DROP TABLE small_outbox_sent, small_"+ourRecords); err != nil {
		return err
	}
	took, largePeak, err := db.timeReconcile(ctx, "large_", 10*size)
	if err != nil {
		return err
	}
	j.report(result{Name: "reconcile-large", Unit: seconds, Ours: took.Seconds(), Note: note(10*size, took)})
	j.report(result{
		Name: "reconcile-large-memory", Unit: megabytes, Ours: largePeak, Limit: float64(int(min(memorySlack*peak, memoryLimit)) + 1),
		Note: fmt.Sprintf("a tenth of the messages took %.0f MB", peak),
	})
	return nil
}

// timeReconcile returns the time and the peak memory of a run, and checks its counts.
func (db *database) timeReconcile(ctx context.Context, prefix string, size int) (took time.Duration, peak float64, _ error) {
	st, err := db.store(ctx, prefix, nil)
	if err != nil {
		return 0, 0, err
	}
	if err := engine.Of(st).Tables().Consumers.Add(ctx, tables.Consumer{Name: consumerName, Topic: bizType}); err != nil {
		return 0, 0, err
	}
	lost := (size + lostEvery - 1) / lostEvery
	if err := db.fillLog(ctx, prefix, size, lost); err != nil {
		return 0, 0, err
	}
	db.flush(ctx, prefix+"outbox_sent, "+prefix+ourRecords)

	resetPeakMemory()
	began, listed := time.Now(), 0
	report, err := reconcile.Run(ctx, st, reconcile.Config{Topic: bizType, OnMissing: func(reconcile.Message) error { listed++; return nil }})
	if took = time.Since(began); err != nil {
		return 0, 0, err
	}
	if report.Sent != int64(size) || report.Applied != int64(size-lost) || report.Missing != int64(lost) || listed != lost {
		return 0, 0, fmt.Errorf("%w: of %d messages %d were lost, and reconciling found %+v", errLedger, size, lost, report)
	}
	peak, err = peakMemory()
	return took, peak, err
}

// fillLog stores size orders as sent in the hours before the last, and a record for all but lost of them.
func (db *database) fillLog(ctx context.Context, prefix string, size, lost int) error {
	// An order's id is its place in a shuffle, so each page of the log is spread over both indexes on the id.
	// The multiplier is a prime above any size.
	idOf := func(n string) string {
		if db.job.risingIDs {
			return db.hex16(n)
		}
		return db.hex16(fmt.Sprintf("((%s) * 2654435761 %% %d)", n, size))
	}
	id, join := idOf("n"), db.either(" || ", ", ")
	expand := func(text []byte) string {
		return db.either("(", "CONCAT(") + "'" + strings.ReplaceAll(string(text), "@", "'"+join+id+join+"'") + "')"
	}
	template := orderMessage("@")
	divide := db.either("/", "DIV")
	// A relay logs a thousand rows with one time.
	sentAt := fmt.Sprintf("%d + n %s 1000 * 1000", time.Now().Add(-6*time.Hour).UnixMilli(), divide)
	err := db.fill(ctx, prefix+"outbox_sent",
		"id, topic, message_id, biz_id, biz_type, msg_key, metadata, payload, content, size_bytes, broker, written_at, sent_at",
		fmt.Sprintf("n + 1, '%s', %s, %[2]s, '%[1]s', %[2]s, %s, %s, 0, 400, 'default', %s, %[5]s",
			bizType, id, expand(wire.EncodeMetadata(template.Metadata)), expand(template.Payload), sentAt), size)
	if err != nil {
		return err
	}
	// This counts the numbers that are no multiple of lostEvery.
	id = idOf(fmt.Sprintf("n + n %s %d + 1", divide, lostEvery-1))
	return db.fill(ctx, prefix+ourRecords, "consumer, biz_type, biz_id, execute_time, message_id, topic, msg_partition, msg_offset, fingerprint, token",
		fmt.Sprintf("'%s', '%s', %s, 0, %[3]s, '%[2]s', '', -1, '0123456789abcdef', n", consumerName, bizType, id), size-lost)
}
