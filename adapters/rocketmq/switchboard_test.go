package rocketmq_test

import (
	"bufio"
	"crypto/tls"
	"io"
	"net"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/adapters/rocketmq/internal/remoting"
	"github.com/oncemill/oncemill/internal/testkit/adaptertest"
	"github.com/oncemill/oncemill/internal/testkit/faultproxy"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
)

// Codes of the protocol that the tests look for.
const (
	codeSystemError  = 1
	codeNotSupported = 3

	requestSend           = 10
	requestPull           = 11
	requestEndOffset      = 30
	requestViewMessage    = 33
	requestHeartbeat      = 34
	requestSendBack       = 36
	requestEndTransaction = 37
	requestRoute          = 105
	requestCluster        = 106
	requestSendBatch      = 320
	requestTopicConfig    = 351
	requestGroupConfig    = 352
)

// switchboard puts the real name server and broker behind one fault proxy. A
// client learns the broker's address from the name server, so a plain proxy would
// carry only the look-ups; this one writes its own address into their answers.
type switchboard struct {
	*faultproxy.Proxy

	url                string
	nameServer, broker string
	// afterwards gets the broker's requests that store no message. It is usually the same server.
	afterwards string
	fault      atomic.Pointer[fault]
	edit       atomic.Pointer[func(answer string) string]
	pipes      sync.WaitGroup
}

// fault may answer a request in the server's place, with a code other than 0, or swallow it.
type fault func(req *remoting.Command) (code int)

const swallow = -1

func (s *switchboard) inject(f fault) { s.fault.Store(&f) }

// editAnswers changes what the name server says from now on.
func (s *switchboard) editAnswers(edit func(answer string) string) { s.edit.Store(&edit) }

// newSwitchboard speaks TLS to its clients if it is given a config for that.
func newSwitchboard(t *testing.T, secure ...*tls.Config) *switchboard {
	t.Helper()
	broker := brokerAddr(t)
	return startSwitchboard(t, &switchboard{nameServer: nameServerAddr(t), broker: broker, afterwards: broker}, secure...)
}

func startSwitchboard(t *testing.T, s *switchboard, secure ...*tls.Config) *switchboard {
	t.Helper()
	s.inject(func(*remoting.Command) int { return 0 })
	s.editAnswers(func(answer string) string { return answer })

	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	if len(secure) > 0 {
		listener = tls.NewListener(listener, secure[0])
	}
	s.Proxy, err = faultproxy.New(listener.Addr().String())
	require.NoError(t, err)
	s.url = "rocketmq://" + s.Addr()
	s.pipes.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			s.pipes.Go(func() { s.serve(client) })
		}
	})
	t.Cleanup(func() {
		s.Close()
		_ = listener.Close()
		s.pipes.Wait()
	})
	return s
}

func (s *switchboard) serve(client net.Conn) {
	defer client.Close()
	servers := map[string]net.Conn{}
	for _, addr := range slices.Compact([]string{s.nameServer, s.broker, s.afterwards}) {
		server, err := net.Dial("tcp", addr) //nolint:noctx // Loopback.
		if err != nil {
			return
		}
		defer server.Close()
		servers[addr] = server
		s.pipes.Go(func() {
			defer client.Close()
			eachCommand(server, func(res *remoting.Command) {
				if addr == s.nameServer {
					res.Body = []byte((*s.edit.Load())(strings.ReplaceAll(string(res.Body), s.broker, s.Addr())))
				}
				_, _ = client.Write(res.Frame())
			})
		})
	}
	eachCommand(client, func(req *remoting.Command) {
		switch code := (*s.fault.Load())(req); {
		case code == swallow:
		case code != 0:
			res := remoting.Command{Code: code, Opaque: req.Opaque, Flag: 1, Remark: "injected"}
			_, _ = client.Write(res.Frame())
		case req.Code == requestRoute || req.Code == requestCluster:
			_, _ = servers[s.nameServer].Write(req.Frame())
		case !slices.Contains([]int{requestSend, requestSendBatch, requestSendBack}, req.Code):
			_, _ = servers[s.afterwards].Write(req.Frame())
		default:
			_, _ = servers[s.broker].Write(req.Frame())
		}
	})
}

func eachCommand(from io.Reader, handle func(*remoting.Command)) {
	r := bufio.NewReader(from)
	for {
		cmd, err := remoting.ReadCommand(r)
		if err != nil {
			return
		}
		handle(cmd)
	}
}

// admin returns a client of the shared server, to look at what the broker knows.
func admin(t *testing.T) *remoting.Client {
	t.Helper()
	client := remoting.NewClient(remoting.Config{NameServers: []string{nameServerAddr(t)}, Timeout: adaptertest.Patience}, remoting.Events{})
	t.Cleanup(client.Close)
	return client
}

func nameServerAddr(t *testing.T) string {
	t.Helper()
	u, err := url.Parse(testenv.URL(t, testenv.RocketMQ))
	require.NoError(t, err)
	return u.Host
}

func brokerAddr(t *testing.T) string {
	t.Helper()
	brokers, err := admin(t).Brokers(t.Context())
	require.NoError(t, err)
	require.Len(t, brokers, 1)
	return brokers[0].Addr
}
