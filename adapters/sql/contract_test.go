package sql_test

import (
	"testing"

	"github.com/oncemill/oncemill/internal/adaptertest"
	"github.com/oncemill/oncemill/internal/testenv"
)

func TestContract(t *testing.T) {
	onBoth(t, func(t *testing.T, d database) { adaptertest.Run(t, d.Target) })
}

func TestOutlivesAKilledServer(t *testing.T) {
	for _, service := range []testenv.Service{testenv.Postgres, testenv.MySQL} {
		t.Run(string(service), func(t *testing.T) {
			t.Parallel()
			server := testenv.Private(t, service)
			adaptertest.RunRestart(t, newDatabase(t, service, server.URL()).Target, server.Kill, server.Start)
		})
	}
}
