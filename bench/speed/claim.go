package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/tables"
	"github.com/oncemill/oncemill/internal/wire"
)

const (
	// relayBatch is the relay's default BatchSize.
	relayBatch = 1000
	// claimsPerRound evens out a figure of a few milliseconds.
	claimsPerRound = 3
	// waitingTopic marks the rows that no claim may take.
	waitingTopic = "waiting"
)

// runClaims times the relay's claim of one batch beside a large backlog, and beside a small one.
func runClaims(ctx context.Context, j *job) error {
	db, err := j.openDatabase(ctx, j.backend)
	if err != nil {
		return err
	}
	for _, kind := range []string{"pending", "delayed", "held"} {
		if !j.wants("claim-" + kind) {
			continue
		}
		large, err := db.backlog(ctx, kind, "large", j.scaled(1_000_000))
		if err != nil {
			return err
		}
		small, err := db.backlog(ctx, kind, "small", j.scaled(1000))
		if err != nil {
			return err
		}
		if err := j.alternate(ctx, large, small); err != nil {
			return err
		}
		perClaim := func(s sample) float64 { return millis(s.took) / claimsPerRound }
		r := result{Name: "claim-" + kind, Unit: milliseconds, OursRounds: large.each(perClaim), BaselineRounds: small.each(perClaim)}
		r.Ours, r.Baseline = median(r.OursRounds), median(r.BaselineRounds)
		r.Ratio = r.Baseline / r.Ours
		j.report(r)
	}
	return nil
}

// backlog returns the side that claims from an outbox with size rows of one kind.
func (db *database) backlog(ctx context.Context, kind, name string, size int) (*side, error) {
	prefix := kind + "_" + name + "_"
	st, err := db.store(ctx, prefix, nil)
	if err != nil {
		return nil, err
	}
	id, tomorrow := db.hex16("n"), db.inMillis("86400000 + n")
	topic, key, delayed, due, state := waitingTopic, id, "0", db.inMillis("n - 86400000"), tables.OutboxReady
	switch kind {
	case "pending":
		topic = bizType
	case "delayed":
		delayed, due = "1", tomorrow
	case "held":
		key, state = "'stuck'", tables.OutboxHeld
		// The key's first row has failed, and waits for its next try.
		err = db.exec(ctx, fmt.Sprintf("INSERT INTO %soutbox_message (topic, message_id, biz_id, biz_type, msg_key, metadata, payload, attempts, due_at) "+
			"VALUES ('%s', 'head', 'head', '%s', %s, '{}', '', 1, %s)", prefix, topic, bizType, key, db.inMillis("86400000")))
		if err != nil {
			return nil, err
		}
	}
	template := orderMessage(db.job.orders.next())
	values := fmt.Sprintf("'%s', '%s', '%[2]s', '%s', %s, '%s', '%s', %s, %s, %s",
		topic, template.UUID, bizType, key, wire.EncodeMetadata(template.Metadata), template.Payload, delayed, due, state)
	err = db.fill(ctx, prefix+"outbox_message", "topic, message_id, biz_id, biz_type, msg_key, metadata, payload, is_delayed, due_at, state", values, size)
	if err != nil {
		return nil, err
	}

	table, batch := engine.Of(st).Tables().Outbox, db.job.scaled(relayBatch)
	search := table.NewSearch()
	return &side{name: kind + ", " + name, round: func(ctx context.Context, _ time.Duration) (sample, error) {
		got := sample{count: claimsPerRound * batch}
		for range claimsPerRound {
			if err := db.addReady(ctx, table, batch); err != nil {
				return got, err
			}
			took, err := leaseBatch(ctx, table, search, batch)
			if err != nil {
				return got, err
			}
			got.took += took
		}
		return got, nil
	}}, nil
}

func (db *database) addReady(ctx context.Context, table *tables.Outbox, n int) error {
	rows := make([]tables.OutboxRow, n)
	for i, msg := range orderMessages(db.job.orders.take(n)) {
		id := msg.UUID
		rows[i] = tables.OutboxRow{
			Topic: bizType, MessageID: id, BizID: id, BizType: bizType, OrderingKey: id, Metadata: wire.EncodeMetadata(msg.Metadata), Payload: msg.Payload,
		}
	}
	return table.Insert(ctx, dbconn.FromExecer(db.DB), rows)
}

// leaseBatch times the statements of one round of the relay, up to where it would
// publish. Then it checks the rows that it got, and removes them.
func leaseBatch(ctx context.Context, table *tables.Outbox, search *tables.OutboxSearch, batch int) (time.Duration, error) {
	start := time.Now()
	due, err := search.Due(ctx, batch, nil)
	if err != nil {
		return 0, err
	}
	held, _, err := search.Held(ctx, "", batch)
	if err != nil {
		return 0, err
	}
	found := slices.Concat(held, due)
	if err := search.FindPredecessors(ctx, found); err != nil {
		return 0, err
	}
	var ids []int64
	for _, c := range found {
		if c.Predecessor == 0 {
			ids = append(ids, c.ID)
		}
	}
	lease, rows, err := table.Lease(ctx, ids, time.Minute)
	took := time.Since(start)
	switch {
	case err != nil:
		return 0, err
	case len(rows) != batch:
		return 0, fmt.Errorf("%w: a claim took %d rows of the %d that were ready", errLedger, len(rows), batch)
	case slices.ContainsFunc(rows, func(r tables.OutboxRow) bool { return r.Topic == waitingTopic }):
		return 0, fmt.Errorf("%w: a claim took a row that had to wait", errLedger)
	}
	return took, lease.Delete(ctx, ids)
}
