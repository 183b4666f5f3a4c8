package rabbitmq_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/oncemill/oncemill/adapters/rabbitmq"
	"github.com/oncemill/oncemill/internal/testkit/adaptertest"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
)

// The cases share one private server, because it is slow to start.
func TestOnAPrivateServer(t *testing.T) {
	t.Parallel()
	server := testenv.Reserve(t, testenv.RabbitMQ)
	certs, tlsAddr := newCertificates(t), server.Addr(3)
	server.Configure(fmt.Sprintf(`listeners.ssl.default = %s
ssl_options.cacertfile = %s
ssl_options.certfile = %s
ssl_options.keyfile = %s
ssl_options.verify = verify_peer
ssl_options.fail_if_no_peer_cert = true`, tlsAddr, certs.ca, certs.cert, certs.key))
	server.Start()
	target := adaptertest.Target{URL: server.URL(), Driver: rabbitmq.Driver()}

	t.Run("TLS", func(t *testing.T) { testTLS(t, target, tlsAddr, certs) })
	testOperatorChanges(t, target, server)
	testMemoryAlarm(t, target, server)
	adaptertest.RunRestart(t, target, func() {
		// RabbitMQ saves a new quorum queue's registration on a timer, with no sign
		// that it has. A queue that is killed before then does not come back.
		time.Sleep(6 * time.Second)
		server.Kill()
	}, server.Start)
}
