package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"strings"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/internal/broker/configfile"
	"github.com/oncemill/oncemill/internal/database/dialect"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/settings"
	"github.com/oncemill/oncemill/outbox"
	"github.com/oncemill/oncemill/store"
	"github.com/oncemill/oncemill/telemetry"
	"github.com/oncemill/oncemill/telemetry/metrics"
)

// validName is what every broker accepts in a group's name. It has no underscore, because
// that parts a service's name from a handler's, and two services must never share a group.
var validName = regexp.MustCompile(`^[a-zA-Z0-9][a-zA-Z0-9-]{0,62}$`)

// routerCloseLimit is only a last resort: the broker's close_timeout is what bounds handlers.
const routerCloseLimit = 10 * time.Minute

// Open reads the configuration, connects to the database, and creates or upgrades
// oncemill's tables. A broker that cannot be reached is no error: messages wait in the
// outbox until it is back. ctx bounds the opening only.
//
// Follow it with [Service.Run], or with [Service.Close] if the service is not to run.
func Open(ctx context.Context, cfg Config, parts ...Part) (*Service, error) {
	if !validName.MatchString(cfg.Name) {
		return nil, fmt.Errorf("service: Config.Name is %.70q, and must be 1 to 63 letters, digits and hyphens", cfg.Name)
	}
	s := &Service{cfg: cfg, db: cfg.DB, registry: prometheus.NewRegistry(), running: make(chan struct{})}
	if err := s.open(ctx, parts); err != nil {
		return nil, errors.Join(s.named(err), s.Close())
	}
	services.Store(engine.Of(s.store), s)
	return s, nil
}

func (s *Service) open(ctx context.Context, parts []Part) error {
	dialects, drivers, err := sortParts(parts)
	if err != nil {
		return err
	}
	loaded, err := s.configure()
	if err != nil {
		return err
	}
	s.registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	m, err := metrics.New(s.registry, metrics.Config{})
	if err != nil {
		return err
	}
	s.cfg.Store.Observer = telemetry.Combine(m.Observe, s.cfg.Store.Observer)
	if s.store, err = s.openStore(ctx, loaded, dialects); err != nil {
		return err
	}
	if s.outbox, err = outbox.New(s.store, s.cfg.Outbox); err != nil {
		return err
	}
	if err := s.openBrokers(ctx, loaded.Brokers, drivers); err != nil {
		return err
	}
	if s.relay, err = outbox.NewRoutedRelay(s.outbox, s.relayRoutes(), s.cfg.Relay); err != nil {
		return err
	}
	routerLog := watermill.NewSlogLoggerWithLevelMapping(s.log, map[slog.Level]slog.Level{slog.LevelInfo: slog.LevelDebug})
	s.router, err = message.NewRouter(message.RouterConfig{CloseTimeout: routerCloseLimit}, routerLog)
	return errors.Join(err, m.Watch(s.store), s.watchBrokers(m))
}

func sortParts(parts []Part) (dialects []dialect.Handle, drivers []adapters.Driver, err error) {
	for i, part := range parts {
		if driver, ok := part.(adapters.Driver); ok {
			drivers = append(drivers, driver)
		} else if d, ok := part.(store.Dialect); ok && d != (store.Dialect{}) {
			dialects = append(dialects, dialect.Handle(d))
		} else {
			return nil, nil, fmt.Errorf("part %d is a %T: pass dialects and drivers, such as postgres.Dialect() and kafka.Driver()", i+1, part)
		}
	}
	return dialects, drivers, nil
}

// configure fills the gaps in s.cfg from the environment and the file, and returns the rest of their settings.
func (s *Service) configure() (settings.Settings, error) {
	cfg, path := &s.cfg, settings.Path(s.cfg.File)
	s.log = cmp.Or(cfg.Logger, cfg.Store.Logger, slog.Default()).With("service", cfg.Name)
	loaded, err := settings.Load(path)
	if err == nil && cfg.App != nil {
		err = configfile.DecodeApp(path, cfg.App)
	}
	loaded.DatabaseURL = cmp.Or(strings.TrimSpace(cfg.DatabaseURL), loaded.DatabaseURL)
	loaded.SetBrokerURL(cfg.BrokerURL)
	if cfg.Routes == nil {
		cfg.Routes = loaded.Routes
	}
	log := &cfg.Relay.Log
	log.Age, log.MaxBytes = cmp.Or(log.Age, loaded.SentLog.Age), cmp.Or(log.MaxBytes, loaded.SentLog.MaxBytes)
	log.OnlyIDs, log.Off = log.OnlyIDs || loaded.SentLog.OnlyIDs, log.Off || loaded.SentLog.Off

	cfg.Store.Logger = s.log
	cfg.Store.TablePrefix = cmp.Or(cfg.Store.TablePrefix, loaded.TablePrefix)
	cfg.Store.Shards = cmp.Or(cfg.Store.Shards, loaded.Shards)
	cfg.Store.SkipMigrations = cfg.Store.SkipMigrations || loaded.SkipMigrations
	cfg.Retention.Age = cmp.Or(cfg.Retention.Age, loaded.Retention)
	cfg.RequestGrace = cmp.Or(cfg.RequestGrace, 10*time.Second)
	if cfg.Codec == nil {
		cfg.Codec = defaultCodec{}
	}
	return loaded, err
}

func (s *Service) openStore(ctx context.Context, loaded settings.Settings, dialects []dialect.Handle) (*store.Store, error) {
	cfg := s.cfg
	if len(dialects) == 1 {
		s.dialect = dialects[0]
	}
	switch {
	case cfg.NewStore != nil:
		return cfg.NewStore(ctx, cfg.Store)
	case cfg.DB != nil && len(dialects) != 1:
		return nil, fmt.Errorf("pass exactly one dialect with Config.DB, not %d", len(dialects))
	case cfg.DB != nil:
	case loaded.DatabaseURL == "":
		return nil, errors.New("no database: set database.url in the file, ONCEMILL_DATABASE_URL, Config.DatabaseURL or Config.DB")
	default:
		var err error
		if s.db, s.dialect, err = dialect.OpenURL(loaded.DatabaseURL, loaded.MaxConnections, dialects...); err != nil {
			return nil, err
		}
	}
	return store.New(ctx, s.db, store.Dialect(s.dialect), cfg.Store)
}
