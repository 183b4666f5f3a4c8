package outbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill/internal/database/schema"
	"github.com/oncemill/oncemill/internal/relay"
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
	// Log says how much of what was sent is kept.
	Log SentLog
}

// SentLog configures the log of sent messages, which traces and reconciling read. The zero
// value keeps whole messages for a day, and about 1 GiB at most. Every relay trims the log,
// so among the relays of one outbox the smallest limits win.
type SentLog struct {
	// Age is how long a message is kept. The default is 24h.
	Age time.Duration
	// MaxBytes is about the most that is kept. The oldest messages go first. The default is 1 GiB.
	MaxBytes int64
	// OnlyIDs keeps headers but no payloads, so a lost message can be found but not sent again.
	OnlyIDs bool
	// Off keeps nothing.
	Off bool
}

const maxBatchSize = 10_000

func (c RelayConfig) withDefaults() (RelayConfig, error) {
	for field, value := range map[string]int64{
		"BatchSize": int64(c.BatchSize), "Concurrency": int64(c.Concurrency), "MaxAttempts": int64(c.MaxAttempts),
		"PollInterval": int64(c.PollInterval), "Lease": int64(c.Lease), "MaxBackoff": int64(c.MaxBackoff), "ShutdownTimeout": int64(c.ShutdownTimeout),
		"Log.Age": int64(c.Log.Age), "Log.MaxBytes": c.Log.MaxBytes,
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
	c.Log.Age, c.Log.MaxBytes = cmp.Or(c.Log.Age, 24*time.Hour), cmp.Or(c.Log.MaxBytes, 1<<30)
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
	relay *relay.Relay
}

// NewRelay returns a relay from box to pub. pub must be safe for concurrent
// use, and return nil only when the broker has the messages. An error marked
// with oncemill.Permanent parks its row at once, and one that wraps
// oncemill.ErrUnavailable never does. The caller still owns pub. It refuses a
// database user who could publish a row and then not delete it.
func NewRelay(box *Outbox, pub message.Publisher, cfg RelayConfig) (*Relay, error) {
	return NewRoutedRelay(box, Routes{Brokers: map[string]message.Publisher{DefaultBroker: pub}}, cfg)
}

// NewRoutedRelay is [NewRelay] for several brokers. One that is down delays only its own
// topics, and the later messages of their ordering keys.
func NewRoutedRelay(box *Outbox, routes Routes, cfg RelayConfig) (*Relay, error) {
	routes, err := routes.withDefaults()
	if err != nil {
		return nil, err
	}
	if box == nil {
		return nil, errors.New("outbox: the outbox is nil")
	}
	if cfg, err = cfg.withDefaults(); err != nil {
		return nil, err
	}
	if err := box.engine.Allows(schema.Relaying); err != nil {
		return nil, fmt.Errorf("outbox: %w", err)
	}
	return &Relay{relay.New(box.engine, box.waker, relay.Routes(routes), relay.Config{
		BatchSize: cfg.BatchSize, Concurrency: cfg.Concurrency, PollInterval: cfg.PollInterval, Lease: cfg.Lease,
		MaxAttempts: cfg.MaxAttempts, MaxBackoff: cfg.MaxBackoff, ShutdownTimeout: cfg.ShutdownTimeout, Log: relay.SentLog(cfg.Log),
	})}, nil
}

// Run relays until ctx ends, and then returns nil. It outlasts outages of the
// database and of the broker, logging them as it backs off.
func (r *Relay) Run(ctx context.Context) error {
	r.relay.Run(ctx)
	return nil
}
