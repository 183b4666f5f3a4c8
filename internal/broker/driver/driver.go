// Package driver is the seam between package adapters and each broker's
// adapter. An adapter implements [Conn] and exports
//
//	func Driver(opts ...Option) adapters.Driver {
//		return adapters.Driver(driver.New(driver.Spec{...}))
//	}
//
// Package adapters does the rest once: configuration, checks on names,
// timeouts, the in-flight window and the order of closing.
package driver

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net/url"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/broker/window"
)

// Driver hides a [Spec] from users, who can name adapters.Driver but not this package.
type Driver struct{ spec Spec }

// New wraps spec.
func New(spec Spec) Driver { return Driver{spec} }

// SpecOf unwraps d.
func SpecOf(d Driver) Spec { return d.spec }

// Spec describes an adapter.
type Spec struct {
	// Schemes are the URL schemes that it serves, in lower case.
	Schemes []string
	// TLSSchemes are those of Schemes that switch TLS on.
	TLSSchemes []string
	// Options are the names of its own settings, in snake_case. Any other name
	// is refused before Open, unless AnyOption is set.
	Options []string
	// AnyOption lets other names through, for a URL that a database driver reads.
	AnyOption bool
	// Open connects, and fails if the broker cannot be reached. ctx carries the
	// connect timeout and ends when Open returns. An outage goes through
	// backoff.Unavailable and a refusal does not. After a failure it may be called again.
	Open func(ctx context.Context, s Settings) (Conn, error)
}

// Settings is a checked configuration, with defaults filled in.
type Settings struct {
	// URL holds the effective credentials and, as its query, Options. Its Host
	// is Hosts joined by commas. Never print it.
	URL *url.URL
	// Hosts are the URL's addresses as written, each with or without a port.
	Hosts []string
	// Username and Password are empty when none were given.
	Username, Password string
	// TLS is nil for a plain connection. Its ServerName may be empty.
	TLS *tls.Config
	// Options are the adapter's own settings.
	Options Options
	// AutoCreate allows Publish and Subscribe to create what is missing.
	AutoCreate bool
	// MaxInFlight is the size of each subscription's window.
	MaxInFlight int
	// ConnectTimeout bounds one attempt to connect, PublishTimeout one Publish,
	// and CloseTimeout each wait while closing.
	ConnectTimeout, PublishTimeout, CloseTimeout time.Duration
	// Heard may be nil. A driver whose broker is slow to refuse a login calls it whenever a
	// new connection gets its first bytes, so that the delay is not taken for an outage.
	Heard func()
	// Logger is never nil.
	Logger *slog.Logger
}

// Conn is an open broker. It is used concurrently, and reconnects by itself.
// Topics and groups arrive non-empty and at most 255 bytes long. If the broker can keep
// one key's messages in order within a request, a Conn also implements wire.Burster.
type Conn interface {
	// Publish returns nil once the broker has all of msgs, which is not empty,
	// and keeps the order of those that share a key. It returns promptly when ctx
	// ends, which covers every message's own context and the publish timeout. It
	// does not change msgs. Errors go through backoff.Unavailable or oncemill.Permanent.
	Publish(ctx context.Context, topic string, msgs []*message.Message) error

	// Subscribe joins the group and feeds win in the background, through outages,
	// until ctx ends. Then the caller closes win, so that every Done callback has
	// run, and calls stop. stop flushes acks, leaves the group and waits for the
	// subscription's goroutines, in bounded time even if the broker is down.
	// After an error it has left win untouched, and may be called again with it.
	Subscribe(ctx context.Context, topic, group string, win *window.Window) (stop func() error, err error)

	// Declare creates the topic and the groups, whatever AutoCreate says. From
	// then on each group is kept every message. It may be repeated.
	Declare(ctx context.Context, topic string, groups []string) error

	// DeclareFrom is Declare for one group. If the group is new on the topic, it begins
	// at the first message that is not older than since. It begins at the topic's end if
	// there is no such message, or since is zero. Any other since is in the years 1970 to 9999.
	//
	// It never moves a group that exists, and never passes over a message that is published
	// after any call for that group has returned nil. Calls may overlap, and may be cut short.
	DeclareFrom(ctx context.Context, topic, group string, since time.Time) error

	// Check returns nil if a node of the broker answers a small request that changes
	// nothing. It returns promptly when ctx ends, and calls that get no answer do not pile up.
	Check(ctx context.Context) error

	// Retention returns how long the broker keeps the topic's messages, consumed or not. It
	// creates nothing. An error counts as an outage, unless it is permanent or wraps
	// errors.ErrUnsupported.
	Retention(ctx context.Context, topic string) (time.Duration, error)

	// Backlog returns the topic's groups in any order, or none if there is no such topic. It creates
	// nothing, and fails if it has heard from only part of a cluster. Errors count as those of Retention.
	Backlog(ctx context.Context, topic string) ([]Backlog, error)

	// Close is called once, after every other call and every stop has returned.
	Close() error
}

// Backlog is adapters.Backlog.
type Backlog struct {
	Group    string
	Messages int64
	Exact    bool
	Running  bool
}

// TooLarge returns the permanent error for a part of a message that is past a limit.
func TooLarge(what string, size, limit int) error {
	return oncemill.Permanent(fmt.Errorf("%w: %s is %d bytes, the limit is %d", oncemill.ErrTooLarge, what, size, limit))
}
