// Package testenv gives a test its servers: the shared ones of scripts/services,
// private ones that it may disrupt, and proxies that inject network faults.
package testenv

import (
	"crypto/rand"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/internal/testkit/faultproxy"
	"github.com/oncemill/oncemill/internal/testkit/services"
)

// Service is a server that scripts/services runs.
type Service = services.Name

// The servers.
const (
	Postgres = services.Postgres
	MySQL    = services.MySQL
	MariaDB  = services.MariaDB
	Redis    = services.Redis
	RabbitMQ = services.RabbitMQ
	Kafka    = services.Kafka
	RocketMQ = services.RocketMQ
)

// URL returns the shared server's URL. If its variable is unset the test is
// skipped, or fails when CI=true. Other tests use this server at the same time,
// so take names from [Name] and never disrupt it.
func URL(tb testing.TB, service Service) string {
	tb.Helper()
	url := os.Getenv(service.Variable())
	if url == "" {
		const format = `%s is not set; run: scripts/services up %[2]s && eval "$(scripts/services env %[2]s)"`
		if os.Getenv("CI") == "true" {
			tb.Fatalf(format, service.Variable(), service)
		}
		tb.Skipf(format, service.Variable(), service)
	}
	return url
}

// Name returns prefix, an underscore and 12 random lower-case letters and
// digits. With a plain prefix it suits any database, topic, queue or group.
func Name(prefix string) string {
	return prefix + "_" + strings.ToLower(rand.Text()[:12])
}

// Proxy starts a fault proxy for the length of the test, and returns it with
// the URL that reaches rawURL's server through it.
func Proxy(tb testing.TB, rawURL string) (*faultproxy.Proxy, string) {
	tb.Helper()
	proxy, url, err := faultproxy.ForURL(rawURL)
	require.NoError(tb, err)
	tb.Cleanup(proxy.Close)
	return proxy, url
}
