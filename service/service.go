package service

import (
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/internal/database/dialect"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/settings"
	"github.com/oncemill/oncemill/outbox"
	"github.com/oncemill/oncemill/store"
)

// Service is one program's database, brokers and handlers. Set it up from one goroutine,
// and then call [Service.Run]. After that it is safe for concurrent use.
type Service struct {
	cfg      Config
	log      *slog.Logger
	db       *sql.DB
	dialect  dialect.Handle
	store    *store.Store
	outbox   *outbox.Outbox
	relay    *outbox.Relay
	router   *message.Router
	registry *prometheus.Registry

	// brokers has all of them, and opened those that are the service's to close.
	brokers map[string]broker
	opened  map[string]*adapters.Broker
	// retentions belongs to the pruner.
	retentions map[topicAt]retention

	handlers []handler
	servers  []*server
	// hasPlainHandlers is set before up, if the user has put handlers on the router.
	hasPlainHandlers bool

	// ran is set by Run. up is set from when it listens until its shutdown begins.
	ran, up atomic.Bool
	// consumes is set if the router has handlers.
	consumes atomic.Bool
	// running is closed once every handler has subscribed.
	running chan struct{}

	closeOnce sync.Once
	closeErr  error
}

// DB is the pool that the store is on. With [Config.NewStore], it is [Config.DB].
func (s *Service) DB() *sql.DB { return s.db }

// Dialect is the kind of database, such as postgres.Dialect(), for a program whose SQL
// differs between them. With [Config.NewStore] it is zero, unless [Open] was passed one dialect.
func (s *Service) Dialect() store.Dialect { return store.Dialect(s.dialect) }

// Store is the service's store, for transactions outside handlers, HTTP keys and states.
func (s *Service) Store() *store.Store { return s.store }

// Outbox is the service's outbox, for a transaction that you begin yourself.
func (s *Service) Outbox() *outbox.Outbox { return s.outbox }

// Router takes middleware and plain Watermill handlers until [Service.Run], which
// installs the guard inside them.
func (s *Service) Router() *message.Router { return s.router }

// Registry holds the metrics that [Service.Probes] serves. Register your own with it.
func (s *Service) Registry() *prometheus.Registry { return s.registry }

// Running is closed once [Service.Run] has subscribed every handler. That waits for the
// broker. If there are several, it waits for one, and for the others unless they are down.
func (s *Service) Running() <-chan struct{} { return s.running }

func (s *Service) hasStarted() bool { return isClosed(s.running) }

// Close disconnects from the brokers and the database, unless they are your own.
// [Service.Run] calls it before it returns. It may be called again.
func (s *Service) Close() error {
	s.closeOnce.Do(func() {
		if s.store != nil {
			services.CompareAndDelete(engine.Of(s.store), s)
		}
		s.closeErr = settings.CloseBrokers(s.opened)
		if s.db != s.cfg.DB {
			s.closeErr = errors.Join(s.closeErr, s.db.Close())
		}
	})
	return s.closeErr
}

func (s *Service) named(err error) error { return fmt.Errorf("service %s: %w", s.cfg.Name, err) }

// mustNotRun panics, as net/http does for a bad route. A handler that came too late would never get a message.
func (s *Service) mustNotRun(call string) {
	if s.ran.Load() {
		panic("service: " + call + " was called after Run")
	}
}
