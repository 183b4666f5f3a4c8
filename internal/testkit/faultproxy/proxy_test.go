package faultproxy_test

import (
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/oncemill/oncemill/internal/testkit/faultproxy"
)

const patience = time.Minute

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// echoProxy returns a proxy to a server that answers each byte with itself.
func echoProxy(t *testing.T) *faultproxy.Proxy {
	t.Helper()
	server, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, server.Close()) })
	go func() {
		for {
			conn, err := server.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				_, _ = io.Copy(conn, conn)
			}()
		}
	}()
	proxy, err := faultproxy.New(server.Addr().String())
	require.NoError(t, err)
	t.Cleanup(proxy.Close)
	return proxy
}

func dial(t *testing.T, proxy *faultproxy.Proxy) net.Conn {
	t.Helper()
	conn, err := net.Dial("tcp", proxy.Addr())
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, conn.Close()) })
	return conn
}

func await(conn net.Conn, limit time.Duration) error {
	if err := conn.SetReadDeadline(time.Now().Add(limit)); err != nil {
		return err
	}
	_, err := conn.Read(make([]byte, 1))
	return err
}

func echo(conn net.Conn, limit time.Duration) error {
	if _, err := conn.Write([]byte{1}); err != nil {
		return err
	}
	return await(conn, limit)
}

func requireClosed(t *testing.T, err error) {
	t.Helper()
	require.Error(t, err)
	require.NotErrorIs(t, err, os.ErrDeadlineExceeded)
}

func TestCut(t *testing.T) {
	proxy := echoProxy(t)
	conn := dial(t, proxy)
	require.NoError(t, echo(conn, patience))
	proxy.Cut()
	requireClosed(t, await(conn, patience))
	requireClosed(t, echo(dial(t, proxy), patience))

	proxy.Restore()
	conn = dial(t, proxy)
	require.NoError(t, echo(conn, patience))
	proxy.Cut()
	proxy.Restore()
	requireClosed(t, await(conn, patience))
}

func TestStallAndDelayLoseNothing(t *testing.T) {
	proxy := echoProxy(t)
	conn := dial(t, proxy)
	for _, fault := range []func(){proxy.Stall, func() { proxy.Delay(time.Hour) }} {
		require.NoError(t, echo(conn, patience))
		fault()
		require.ErrorIs(t, echo(conn, 100*time.Millisecond), os.ErrDeadlineExceeded)
		proxy.Restore()
		require.NoError(t, await(conn, patience))
	}
	proxy.Delay(10 * time.Millisecond)
	require.NoError(t, echo(conn, patience))
}

func TestLoseOpen(t *testing.T) {
	proxy := echoProxy(t)
	conn := dial(t, proxy)
	require.NoError(t, echo(conn, patience))
	proxy.LoseOpen()
	require.NoError(t, echo(dial(t, proxy), patience))
	require.ErrorIs(t, echo(conn, 100*time.Millisecond), os.ErrDeadlineExceeded)
}

func TestDropReplies(t *testing.T) {
	proxy := echoProxy(t)
	busy, idle := dial(t, proxy), dial(t, proxy)
	proxy.DropReplies()
	require.ErrorIs(t, echo(busy, 100*time.Millisecond), os.ErrDeadlineExceeded)
	require.Eventually(t, func() bool { return proxy.Dropped() == 1 }, patience, time.Millisecond)
	proxy.Restore()
	requireClosed(t, await(busy, patience))
	require.NoError(t, echo(idle, patience))
}

func TestForURL(t *testing.T) {
	proxy, url, err := faultproxy.ForURL("amqp://u:p@" + echoProxy(t).Addr() + "/v?a=b")
	require.NoError(t, err)
	defer proxy.Close()
	assert.Equal(t, "amqp://u:p@"+proxy.Addr()+"/v?a=b", url)
	require.NoError(t, echo(dial(t, proxy), patience))

	_, _, err = faultproxy.ForURL("amqp://u:s3cret%@127.0.0.1:1/")
	require.Error(t, err)
	assert.NotContains(t, err.Error(), "s3cret")
}
