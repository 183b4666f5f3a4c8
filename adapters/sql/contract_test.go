package sql_test

import (
	"net/url"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/adapters/sql"
	"github.com/oncemill/oncemill/internal/testkit/adaptertest"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
)

func TestContract(t *testing.T) {
	onEach(t, func(t *testing.T, d database) {
		// A low limit, because the relay's cases carry the refused message through SQLite.
		configure := d.Configure
		d.Configure = func(cfg *adapters.Config) {
			configure(cfg)
			option("max_message_bytes", "1200000")(cfg)
		}
		d.TooLargeBytes = 1_200_001
		adaptertest.Run(t, d.Target)
	})
}

func init() { adaptertest.ConsumerRole(sql.Driver()) }

func TestAKilledConsumersMessageComesBack(t *testing.T) {
	onEach(t, func(t *testing.T, d database) {
		u, err := url.Parse(d.URL)
		require.NoError(t, err)
		query := u.Query()
		query.Set("lease", "3s")
		u.RawQuery = query.Encode()
		adaptertest.RunKilled(t, d.Target, u.String(), func() { d.awaitCommitted(t, 5) })
	}, testenv.Postgres, testenv.MySQL)
}

func TestOutlivesAKilledServer(t *testing.T) {
	t.Parallel()
	for _, service := range []testenv.Service{testenv.Postgres, testenv.MySQL} {
		t.Run(string(service), func(t *testing.T) {
			t.Parallel()
			server := testenv.Private(t, service)
			adaptertest.RunRestart(t, newDatabase(t, service, server.URL()).Target, server.Kill, server.Start)
		})
	}
}
