package outbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill/internal/backoff"
	"github.com/oncemill/oncemill/internal/database/schema"
	"github.com/oncemill/oncemill/internal/outboxdb"
)

// RelayConfig configures a [Relay]. The zero value is ready to use.
type RelayConfig struct {
	// BatchSize is the most rows that are leased at a time, up to 10,000. The default is 1,000.
	BatchSize int
	// Concurrency is the most calls of Publish under way at once for one topic. The default is 8.
	Concurrency int
	// PollInterval is how often an idle relay looks for rows that nothing has told
	// it about. The default is 100ms.
	PollInterval time.Duration
	// Lease is how long a relay has to publish a batch, and so how long the rows
	// of a dead relay wait. The default is 15s.
	Lease time.Duration
	// MaxAttempts is how often a row may fail while other rows of its topic
	// succeed, before it is parked. The default is 10.
	MaxAttempts int
	// MaxBackoff is the longest pause after a failure. The default is 5s.
	MaxBackoff time.Duration
	// ShutdownTimeout is how long Run may go on after its context ends. The default is 5s.
	ShutdownTimeout time.Duration
}

const (
	maxBatchSize = 10_000
	// maxBatchBytes bounds memory. A batch ends with the row that passes it.
	maxBatchBytes = 8 << 20
	// batchesInFlight lets reading, publishing and deleting overlap.
	batchesInFlight = 3
)

func (c RelayConfig) withDefaults() (RelayConfig, error) {
	for field, value := range map[string]int64{
		"BatchSize": int64(c.BatchSize), "Concurrency": int64(c.Concurrency), "MaxAttempts": int64(c.MaxAttempts),
		"PollInterval": int64(c.PollInterval), "Lease": int64(c.Lease), "MaxBackoff": int64(c.MaxBackoff), "ShutdownTimeout": int64(c.ShutdownTimeout),
	} {
		if value < 0 {
			return c, fmt.Errorf("outbox: %s is negative", field)
		}
	}
	c.BatchSize = cmp.Or(c.BatchSize, 1000)
	c.Concurrency = cmp.Or(c.Concurrency, 8)
	c.PollInterval = cmp.Or(c.PollInterval, 100*time.Millisecond)
	c.Lease = cmp.Or(c.Lease, 15*time.Second)
	c.MaxAttempts = cmp.Or(c.MaxAttempts, 10)
	c.MaxBackoff = cmp.Or(c.MaxBackoff, 5*time.Second)
	c.ShutdownTimeout = cmp.Or(c.ShutdownTimeout, 5*time.Second)
	switch {
	case c.BatchSize > maxBatchSize:
		return c, fmt.Errorf("outbox: BatchSize is %d, the limit is %d", c.BatchSize, maxBatchSize)
	case c.Lease < 100*time.Millisecond:
		return c, fmt.Errorf("outbox: Lease is %s, and must be at least 100ms", c.Lease)
	}
	return c, nil
}

// Relay moves committed messages from the outbox to a broker. Any number of
// relays, in any number of processes, may share one outbox table.
type Relay struct {
	box    *Outbox
	pub    message.Publisher
	cfg    RelayConfig
	health *health
	calls  *calls
}

// NewRelay returns a relay from box to pub. pub must be safe for concurrent
// use, and return nil only when the broker has the messages. An error marked
// with oncemill.Permanent parks its row at once, and one that wraps
// oncemill.ErrUnavailable never does. The caller still owns pub. It refuses a
// database user who could publish a row and then not delete it.
func NewRelay(box *Outbox, pub message.Publisher, cfg RelayConfig) (*Relay, error) {
	switch pub.(type) {
	case nil:
		return nil, errors.New("outbox: the publisher is nil")
	case *Outbox, txPublisher:
		return nil, errors.New("outbox: a relay needs the broker's publisher, not the outbox's")
	}
	if box == nil {
		return nil, errors.New("outbox: the outbox is nil")
	}
	cfg, err := cfg.withDefaults()
	if err != nil {
		return nil, err
	}
	if err := box.engine.Layout().Allows(schema.Relaying); err != nil {
		return nil, fmt.Errorf("outbox: %w", err)
	}
	return &Relay{box: box, pub: pub, cfg: cfg, health: newHealth(cfg), calls: newCalls(cfg.Concurrency)}, nil
}

// Run relays until ctx ends, and then returns nil. It outlasts outages of the
// database and of the broker, logging them as it backs off.
func (r *Relay) Run(ctx context.Context) error {
	// Work under way gets a while to be confirmed, and as long again to be recorded.
	publishing, stopPublishing := backoff.Outlast(ctx, r.cfg.ShutdownTimeout/2)
	defer stopPublishing()
	recording, stopRecording := backoff.Outlast(ctx, r.cfg.ShutdownTimeout)
	defer stopRecording()

	r.box.bell.relays.Add(1)
	defer r.box.bell.relays.Add(-1)
	run := &relayRun{Relay: r, table: r.box.table.ForRelay(), running: ctx, publishing: publishing, recording: recording, settled: make(chan struct{}, 1)}
	defer run.wg.Wait()
	run.wg.Go(func() { r.box.bell.listen(ctx) })
	run.loop()
	return nil
}

// relayRun is the state of one call of Run.
type relayRun struct {
	*Relay
	table                          outboxdb.Table
	running, publishing, recording context.Context
	wg                             sync.WaitGroup
	// settled rings when a batch ends, which may have freed held rows.
	settled chan struct{}
	// heldFrom is where the walk over held keys goes on.
	heldFrom string
}

// soon is the first wait for a commit that has been announced.
const soon = 2 * time.Millisecond

func (r *relayRun) loop() {
	slots := make(chan struct{}, batchesInFlight)
	wait, failures := r.cfg.PollInterval, 0
	for r.running.Err() == nil {
		select {
		case slots <- struct{}{}:
		case <-r.running.Done():
			return
		}
		start := time.Now()
		b, more, err := r.claim()
		r.wg.Go(func() {
			defer func() { <-slots }()
			if b != nil {
				b.deliver()
				signal(r.settled)
			}
		})
		if err != nil {
			failures++
			r.box.engine.Logger().WarnContext(r.running, "relay cannot read the outbox", "error", err)
			backoff.Sleep(r.running, r.health.pause(failures))
			continue
		}
		if failures = 0; more {
			continue
		}
		if took := time.Since(start); took > r.cfg.PollInterval/2 && b == nil {
			// Passing over a paused topic's backlog is costly, so do it less often.
			backoff.Sleep(r.running, min(4*took, r.cfg.MaxBackoff))
		}
		wait = r.idle(wait)
	}
}

// idle waits for a reason to look again, and returns how long to wait next time.
func (r *relayRun) idle(wait time.Duration) time.Duration {
	timer := time.NewTimer(min(wait, r.cfg.PollInterval))
	defer timer.Stop()
	for written := r.box.bell.written; ; written = nil {
		select {
		case <-written:
			// The caller's commit cannot be seen from here, so look for it often at first.
			wait = soon
			timer.Reset(min(wait, r.cfg.PollInterval))
			continue
		case <-timer.C:
			wait = min(2*wait, r.cfg.PollInterval)
		case <-r.box.bell.committed:
		case <-r.settled:
		case <-r.running.Done():
		}
		return wait
	}
}
