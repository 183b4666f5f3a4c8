// Package relay moves committed rows from the outbox table to a broker. Package
// outbox is its public face, and [tables.Outbox] has its SQL.
//
// A row goes this way:
//
//  1. outbox.Publish inserts it, and [Waker] wakes an idle relay (waker.go).
//  2. run.loop calls run.leaseBatch, which searches the table and leases a batch (this file).
//     choose and formQueues keep each ordering key's rows in order (order.go).
//     run.route makes a batch of them for each broker (route.go, broker.go).
//  3. batch.deliver starts one delivery for each topic, and delivery.publish sends the
//     rows (batch.go), through boundedPublisher (publisher.go).
//  4. delivery.record moves the row to the sent log if the broker confirmed it. If it failed,
//     health.failed has decided whether it is postponed or parked (health.go).
//
// A row whose topic has no consumer group takes a detour, which aside.go describes.
// Many rows of one ordering key may be sent together, which burst.go describes.
// trim.go keeps the sent log within its limits.
package relay

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/backoff"
	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/tables"
)

// Config has the fields of outbox.RelayConfig, checked and with the defaults filled in.
type Config struct {
	BatchSize       int
	Concurrency     int
	PollInterval    time.Duration
	Lease           time.Duration
	MaxAttempts     int
	MaxBackoff      time.Duration
	ShutdownTimeout time.Duration
	Log             SentLog
}

const (
	// maxBatchBytes bounds memory. A batch ends with the row that passes it.
	maxBatchBytes = 8 << 20
	// firstPoll is the first wait for the commit of rows that have been announced.
	firstPoll = 2 * time.Millisecond
)

// Relay is what lasts from one call of Run to the next.
type Relay struct {
	cfg        Config
	table      *tables.Outbox
	waker      *Waker
	sent       *tables.Sent
	routes     *tables.Routes
	publishers map[string]*boundedPublisher
	// configured is Routes.Topics.
	configured   map[string]string
	health       *health
	log          *slog.Logger
	observe      func(context.Context, oncemill.Event)
	checkPrimary func(context.Context) error
}

// New returns a relay from the outbox of e to the brokers of routes.
func New(e *engine.Engine, waker *Waker, routes Routes, cfg Config) *Relay {
	e.Simulation().OnWake(func(w engine.Wakeup) {
		if w.Outgoing {
			waker.RowsCommitted()
		}
	})
	publishers := map[string]*boundedPublisher{}
	for name, pub := range routes.Brokers {
		publishers[name] = newBoundedPublisher(pub, cfg.Concurrency)
	}
	return &Relay{
		cfg: cfg, table: e.Tables().Outbox, sent: e.Tables().Sent, routes: e.Tables().Routes,
		waker: waker, publishers: publishers, configured: routes.Topics,
		health: newHealth(cfg), log: e.Logger(), observe: e.Observe, checkPrimary: e.CheckPrimary,
	}
}

// Run relays until ctx ends, and then waits for the batches under way.
func (r *Relay) Run(ctx context.Context) {
	// Work under way gets a while to be confirmed, and as long again to be recorded.
	publishing, stopPublishing := backoff.Outlast(ctx, r.cfg.ShutdownTimeout/2)
	defer stopPublishing()
	recording, stopRecording := backoff.Outlast(ctx, r.cfg.ShutdownTimeout)
	defer stopRecording()

	r.waker.localRelays.Add(1)
	defer r.waker.localRelays.Add(-1)
	run := &run{
		Relay: r, running: ctx, publishing: publishing, recording: recording,
		batchEnded: make(chan struct{}, 1), search: r.table.NewSearch(), brokers: map[string]*broker{},
		routing: routing{last: map[string]tables.Route{}, closed: map[string]bool{}},
	}
	for name, publisher := range r.publishers {
		run.brokers[name] = &broker{name: name, publisher: publisher}
	}
	defer run.goroutines.Wait()
	run.goroutines.Go(func() { r.waker.listen(ctx) })
	run.goroutines.Go(func() { r.trimLog(ctx) })
	run.goroutines.Go(func() { r.followPrimary(ctx) })
	run.loop()
}

// followPrimary keeps an idle relay from polling the empty outbox of a former primary for ever.
func (r *Relay) followPrimary(ctx context.Context) {
	for backoff.Sleep(ctx, 2*dbconn.Patience) {
		_ = r.checkPrimary(ctx) // The pool logs a wait, and the loop an outage.
	}
}

// run is the state of one call of Run.
type run struct {
	*Relay
	brokers map[string]*broker
	// At shutdown these end in turn. No new work begins after running has ended,
	// nobody waits for the broker after publishing, and nor for the database after recording.
	running, publishing, recording context.Context
	goroutines                     sync.WaitGroup
	// batchEnded wakes the loop, since the end of a batch may have freed held rows.
	batchEnded chan struct{}

	// Only the loop's goroutine uses the rest.
	search  *tables.OutboxSearch
	routing routing
	// heldFrom is the ordering key at which the walk over held rows goes on.
	heldFrom string
	// gaveBackUnread is set from a giveBackUnread until the next batch is read.
	gaveBackUnread bool
}

// loop leases one batch in each round, and delivers it in the background.
func (r *run) loop() {
	wait, failures := r.cfg.PollInterval, 0
	for r.awaitRoom() {
		start := time.Now()
		batches, more, err := r.leaseBatch()
		for _, b := range batches {
			r.start(b)
		}
		if err != nil {
			failures++
			r.log.WarnContext(r.running, "relay cannot read the outbox", "error", err)
			backoff.Sleep(r.running, r.health.pause(failures))
			continue
		}
		if failures = 0; more {
			continue
		}
		if took := time.Since(start); took > r.cfg.PollInterval/2 && len(batches) == 0 {
			// Passing over a paused topic's backlog is costly, so do it less often.
			backoff.Sleep(r.running, min(4*took, r.cfg.MaxBackoff))
		}
		wait = r.idle(wait)
	}
}

// idle waits for a reason to look again, and returns how long to wait next time.
func (r *run) idle(wait time.Duration) time.Duration {
	timer := time.NewTimer(min(wait, r.cfg.PollInterval))
	defer timer.Stop()
	for written := r.waker.written; ; written = nil {
		select {
		case <-written:
			// The caller's commit cannot be seen from here, so look for it often at first.
			wait = firstPoll
			timer.Reset(min(wait, r.cfg.PollInterval))
			continue
		case <-timer.C:
			wait = backoff.Double(wait, r.cfg.PollInterval)
		case <-r.waker.committed:
		case <-r.batchEnded:
		case <-r.running.Done():
		}
		return wait
	}
}

// leaseBatch leases the next rows, and returns a batch for each of their brokers. more reports that
// another round is likely to find work at once. Batches that come with an error are still good.
func (r *run) leaseBatch() (batches []*batch, more bool, err error) {
	ctx := r.recording
	chosen, more, err := r.chooseRows(ctx)
	if err != nil || len(chosen.lease) == 0 {
		return nil, more, err
	}
	leasedAt := time.Now()
	lease, rows, err := r.table.Lease(dbconn.ExpectReply(ctx, chosen.bytes), chosen.lease, r.cfg.Lease)
	if err != nil || len(rows) == 0 {
		if err != nil && lease.Begun() {
			r.giveBackUnread(ctx, lease, chosen.lease)
		}
		return nil, true, err
	}
	queues, blocked := formQueues(rows, chosen.predecessors)
	routed, leftOver, err := r.route(ctx, queues)
	var asideKeys map[string]bool
	if err == nil {
		asideKeys, err = r.table.AsideKeys(ctx)
	}
	if err != nil {
		r.giveBackUnread(ctx, lease, chosen.lease)
		return nil, true, err
	}
	r.gaveBackUnread = false
	for broker, queues := range routed {
		batches = append(batches, &batch{run: r, broker: broker, lease: lease, leasedAt: leasedAt, queues: queues, asideKeys: asideKeys})
	}
	return batches, more, lease.GiveBack(ctx, append(blocked, leftOver...))
}

// giveBackUnread gives back rows that were leased just before a read failed, so that
// they need not wait out the lease.
//
// If the next batch cannot be read either, it stays leased. One of its rows may be the
// cause, and giving that row back every time would keep all others from their turn.
func (r *run) giveBackUnread(ctx context.Context, lease tables.OutboxLease, ids []int64) {
	if !r.gaveBackUnread {
		r.gaveBackUnread = true
		_ = lease.GiveBack(ctx, ids) // if this fails too, the lease runs out
	}
}

// chooseRows searches the table, chooses the rows to lease, and holds those that must wait.
func (r *run) chooseRows(ctx context.Context) (chosen choice, more bool, err error) {
	if err := r.search.RaiseFloor(ctx, time.Now()); err != nil && ctx.Err() == nil {
		r.log.DebugContext(ctx, "relay searches the outbox from its start", "error", err)
	}
	maxRows, pausedTopics := r.health.limits(time.Now())
	unroutable, err := r.unroutable(ctx)
	if err != nil {
		return choice{}, false, err
	}
	pausedTopics = append(pausedTopics, unroutable...)

	due, err := r.search.Due(ctx, r.cfg.BatchSize, pausedTopics)
	if err != nil {
		return choice{}, false, err
	}
	held, next, err := r.search.Held(ctx, r.heldFrom, r.cfg.BatchSize)
	if err != nil {
		return choice{}, false, err
	}
	r.heldFrom = next
	candidates := slices.Concat(held, due)
	if err := r.search.FindPredecessors(ctx, candidates); err != nil {
		return choice{}, false, err
	}
	// No row waits for a timer, so leaving one out cannot disturb the order.
	busy, err := r.table.BusyTimers(ctx, candidates)
	if err != nil && ctx.Err() == nil {
		r.log.DebugContext(ctx, "relay may wait for a transaction that has cancelled or moved a timer", "error", err)
	}
	isBusy := func(c tables.OutboxCandidate) bool { return busy[c.ID] }
	fullPage := len(due) == r.cfg.BatchSize
	candidates, due = slices.DeleteFunc(candidates, isBusy), slices.DeleteFunc(due, isBusy)
	chosen = choose(candidates, maxRows, maxBatchBytes, pausedTopics)
	if err := r.table.Hold(ctx, chosen.hold); err != nil {
		return choice{}, false, err
	}
	leftSome := next != "" || len(chosen.lease)+len(chosen.hold) < len(due)
	if err := r.fillFromBacklogs(ctx, &chosen, held, maxRows, pausedTopics); err != nil {
		return choice{}, false, err
	}
	return chosen, (fullPage && len(due) > 0) || (len(chosen.lease) > 0 && leftSome), nil
}

// fillFromBacklogs gives the room that is left in a batch to ordering keys with a backlog.
// The walk over held rows takes only a few of each key, which would keep bursts short.
func (r *run) fillFromBacklogs(ctx context.Context, chosen *choice, held []tables.OutboxCandidate, maxRows int, pausedTopics []string) error {
	picked := map[string]int{}
	for _, row := range held {
		if _, ok := chosen.predecessors[row.ID]; !ok {
			continue
		}
		picked[row.OrderingKey]++
		// Rows with an empty key form no burst.
		if !row.EndsPage || row.OrderingKey == "" || !r.hasBursts(row.Topic) || !chosen.hasRoom(maxRows, maxBatchBytes) {
			continue
		}
		// The rows to come are taken to be about as large as this one.
		room := min(maxRows-len(chosen.lease), (maxBatchBytes-chosen.bytes)/max(row.Bytes, 1)+1)
		backlog, err := r.search.Backlog(ctx, row.OrderingKey, picked[row.OrderingKey]+room)
		if err != nil {
			return err
		}
		chosen.extend(backlog, maxRows, maxBatchBytes, pausedTopics)
	}
	return nil
}
