// Package middleware makes repeated messages harmless to Watermill handlers.
//
// A [Guard] inserts a record of each message's key, runs the handler in the same
// database transaction, commits, and only then lets the message be acked. A
// repeat meets the record, and is acked without running the handler.
//
// [Guard.Stack] is the usual way to install it: it adds panic recovery, a
// timeout, retries and dead letters. [Guard.Middleware] is the guard alone.
package middleware

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill/internal/database/schema"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/wire/identity"
	"github.com/oncemill/oncemill/outbox"
	"github.com/oncemill/oncemill/store"
)

// Config configures a [Guard]. The zero value is ready to use.
type Config struct {
	// Outbox takes the messages that handlers return, in their transaction.
	// Without it, returning a message is an error. It must be on the same store.
	Outbox *outbox.Outbox
	// ID finds a message's bizId. The default is [DefaultID].
	ID Extractor
	// Consumers pins consumer names, by handler name. Records are kept per
	// consumer, which by default is the handler's name, so a renamed handler
	// needs an entry from its new name to its old one. Outside a router the
	// handler's name is "".
	Consumers map[string]string
	// Compare returns the part of a message that must be equal in its repeats, by
	// default the whole payload. Set it where honest repeats differ, for example in
	// a timestamp. The event type is always compared. It must not change the message.
	Compare func(msg *message.Message) ([]byte, error)
	// ParkMismatches is for an applied key that comes again with other content.
	// That message is always kept as a dead letter. With this set, it is also a
	// permanent error for the middleware outside [Guard.Middleware].
	ParkMismatches bool

	// GroupSize above 1 switches on group commit: up to that many messages that
	// are in flight together share one transaction. A handler may then run again
	// because a neighbour failed. It also bounds a batch, by default at 256. The
	// limit is 1,024.
	GroupSize int
	// Cache answers for recent keys, which saves their repeats a transaction.
	Cache Cache

	// Timeout is how long a handler may run under [Guard.Stack]. The default is 30s.
	Timeout time.Duration
	// MaxAttempts is how often a handler may fail under [Guard.Stack] before its
	// message is parked. The default is 10.
	MaxAttempts int
	// MinBackoff is the first pause between attempts, by default 100ms. It doubles
	// up to MaxBackoff, by default 10s.
	MinBackoff, MaxBackoff time.Duration
}

// Guard applies each message once per handler. One guard serves any number of
// handlers, and is safe for concurrent use.
type Guard struct {
	engine *engine.Engine
	cfg    Config
	// warner warns of business ids that Config.ID passes over.
	warner identity.Warner
}

// NewGuard returns a guard that keeps its records in st.
func NewGuard(st *store.Store, cfg Config) (*Guard, error) {
	if st == nil {
		return nil, errors.New("middleware: the store is nil")
	}
	if err := cfg.validate(); err != nil {
		return nil, fmt.Errorf("middleware: %w", err)
	}
	if err := engine.Of(st).Allows(schema.Guarding); err != nil {
		return nil, fmt.Errorf("middleware: %w", err)
	}
	if cfg.ID == nil {
		cfg.ID = DefaultID()
	}
	cfg.Consumers = maps.Clone(cfg.Consumers)
	cfg.Timeout = cmp.Or(cfg.Timeout, 30*time.Second)
	cfg.MaxAttempts = cmp.Or(cfg.MaxAttempts, 10)
	cfg.MaxBackoff = cmp.Or(cfg.MaxBackoff, max(10*time.Second, cfg.MinBackoff))
	cfg.MinBackoff = cmp.Or(cfg.MinBackoff, min(100*time.Millisecond, cfg.MaxBackoff))
	return &Guard{engine: engine.Of(st), cfg: cfg}, nil
}

func (c Config) validate() error {
	for field, value := range map[string]int64{
		"GroupSize": int64(c.GroupSize), "Timeout": int64(c.Timeout), "MaxAttempts": int64(c.MaxAttempts),
		"MinBackoff": int64(c.MinBackoff), "MaxBackoff": int64(c.MaxBackoff),
	} {
		if value < 0 {
			return fmt.Errorf("%s is negative", field)
		}
	}
	if c.GroupSize > engine.MaxClaim {
		return fmt.Errorf("the GroupSize is %d, the limit is %d", c.GroupSize, engine.MaxClaim)
	}
	if c.MaxBackoff != 0 && c.MinBackoff > c.MaxBackoff {
		return errors.New("MinBackoff is longer than MaxBackoff")
	}
	return new(identity.Consumers).Pin(c.Consumers)
}

// Middleware is the guard alone, for a router or for one handler. An error or
// a panic rolls back both the record and the handler's writes.
//
// Anything that turns an error into an ack, such as Watermill's PoisonQueue,
// must be added before it. The order is PoisonQueue with [ShouldPoison], Retry,
// Recoverer, Timeout, and the guard last. Retry must not repeat an error for
// which [oncemill.IsPermanent] is true: after a handler has committed part of its
// work, a second run would pass for a duplicate.
func (g *Guard) Middleware(h message.HandlerFunc) message.HandlerFunc {
	gh := g.newHandler(h, 0)
	return g.unlessBatch(h, func(msg *message.Message) error {
		j, err := g.identify(msg)
		if err != nil {
			return err
		}
		return gh.applyOrFail(j)
	})
}

// unlessBatch passes a batch handler's messages through, so that router-level
// middleware does not guard them twice.
func (g *Guard) unlessBatch(h message.HandlerFunc, guarded message.NoPublishHandlerFunc) message.HandlerFunc {
	return func(msg *message.Message) ([]*message.Message, error) {
		if g.isForBatch(msg.Context()) {
			return h(msg)
		}
		return nil, guarded(msg)
	}
}
