//go:build linux

package main

import (
	"bytes"
	"encoding/binary"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/internal/testkit/testdb"
)

func listen(t *testing.T) net.Listener {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

func TestDroppedReplyHidesACommitThatHappened(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		var n network
		t.Cleanup(n.close)
		require.NoError(t, n.proxyDatabase(db.URL, db.Kind))
		n.db[roleConsumer].dropCommit.Store(true)

		tx, err := testdb.Open(t, n.dbURLs[roleConsumer]).BeginTx(t.Context(), nil)
		require.NoError(t, err)
		_, err = tx.ExecContext(t.Context(), "INSERT INTO ledger VALUES ('a')")
		require.NoError(t, err)
		require.Error(t, tx.Commit())
		assert.Equal(t, testdb.Once("a"), db.Ledger())
		assert.EqualValues(t, 1, n.db[roleConsumer].dropped.Load())
	}, testdb.Postgres, testdb.MySQL)
}

func frame(header, body string) []byte {
	return slices.Concat(binary.BigEndian.AppendUint32(nil, uint32(4+len(header)+len(body))),
		binary.BigEndian.AppendUint32(nil, uint32(len(header))), []byte(header+body))
}

func TestRoutesLeadToTheProxy(t *testing.T) {
	t.Parallel()
	const header, body = `{"0":"kept:1"}`, `{"brokerAddrs":{0:"a:1","1":"b:2"},"name":"c:3"}`
	var out bytes.Buffer
	rewriteRoutes(func(addr string) string { return "via-" + addr })(&out, bytes.NewReader(append(frame(header, body), frame(header, "")...)))
	rewritten := strings.NewReplacer("a:1", "via-a:1", "b:2", "via-b:2").Replace(body)
	assert.Equal(t, append(frame(header, rewritten), frame(header, "")...), out.Bytes())
}

func FuzzRewriteRoutes(f *testing.F) {
	f.Add(frame("{}", `{0:"a:1"}`))
	f.Add([]byte{0, 0, 0, 4, 0xff, 0xff, 0xff, 0xff})
	f.Fuzz(func(t *testing.T, replies []byte) {
		var out bytes.Buffer
		rewriteRoutes(func(addr string) string { return addr })(&out, bytes.NewReader(replies))
		require.True(t, bytes.HasPrefix(replies, out.Bytes()), "with no address changed, whole frames pass as they are")
	})
}
