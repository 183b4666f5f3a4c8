package service

import (
	"context"
	"database/sql"
	"log/slog"
	"time"

	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/middleware"
	"github.com/oncemill/oncemill/outbox"
	"github.com/oncemill/oncemill/reconcile"
	"github.com/oncemill/oncemill/store"
)

// Config configures a [Service]. Only Name is needed. A field that is set wins over
// the environment, and the environment over the file.
type Config struct {
	// Name owns the service's consumers, and begins the names of its groups at the
	// broker. Keep it the same in every instance and every release.
	Name string
	// File is the YAML file that the CLI also takes. The default is the value of
	// ONCEMILL_CONFIG. If both are empty, only the environment is read.
	File string
	// App points to a struct of your own. Open fills it from the file's app section and
	// the ONCEMILL_APP_* variables, by its yaml tags.
	App any

	// DatabaseURL and BrokerURL replace database.url and broker.url.
	DatabaseURL, BrokerURL string
	// DB is a pool of your own, such as GORM's, in place of a URL. Pass [Open] its one
	// dialect. The service neither sizes nor closes it.
	DB *sql.DB
	// NewStore opens the store in place of a URL, for another client than database/sql.
	// For pgx, have it call pgxtx.NewStore.
	NewStore func(ctx context.Context, cfg store.Config) (*store.Store, error)
	// Broker is a broker of your own, in place of broker.url. Its name is "default". Brokers are
	// several by name, in place of all that are configured. The service closes neither.
	Broker  *adapters.Broker
	Brokers map[string]*adapters.Broker
	// Routes, unless it is nil, replaces the routes section. It is [outbox.Routes.Topics].
	Routes map[string]string

	// Codec turns values into payloads and back. The default is protobuf for a
	// proto.Message, and JSON for any other value.
	Codec Codec
	// Logger defaults to [slog.Default].
	Logger *slog.Logger
	// ReadyWithoutBroker keeps a service that has handlers ready while its brokers are all down.
	// Set it if the service takes requests on a server of your own. [Service.Serve] implies it.
	ReadyWithoutBroker bool
	// RequestGrace is how long the requests of [Service.Serve] may take to finish at a
	// shutdown. The default is 10s, as is the broker's close_timeout for handlers.
	RequestGrace time.Duration

	// Store, Outbox and Relay configure those parts. The store's observer gets every
	// event, as the service's own metrics do.
	Store  store.Config
	Outbox outbox.Config
	Relay  outbox.RelayConfig
	// Guard has the settings of every handler, unless its [Options] say otherwise. The
	// service sets its Outbox and Service.
	Guard middleware.Config
	// Retention says how long records are kept. An Age of [adapters.Forever] switches the pruner off.
	Retention store.Retention
	// Reconcile, unless it is nil, has [Service.Run] run [reconcile.Watch] on what the service has sent.
	Reconcile *reconcile.Config
}

// Part is a [store.Dialect] or an [adapters.Driver]. A program compiles only the parts
// that it passes to [Open], and the URLs choose among them.
type Part any
