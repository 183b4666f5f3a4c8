package failover_test

import (
	"fmt"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
	"github.com/oncemill/oncemill/middleware"
)

// withConnectTimeout sets the option of a server's URL that bounds connecting.
func withConnectTimeout(kind, address string, seconds int) string {
	u := must(url.Parse(address))
	options := u.Query()
	if kind == testdb.MySQL {
		options.Set("timeout", fmt.Sprint(seconds, "s"))
	} else {
		options.Set("connect_timeout", fmt.Sprint(seconds))
	}
	u.RawQuery = options.Encode()
	return u.String()
}

// The pool is as sql.Open makes it, with no end to a handshake. Its connections are given up
// while more callers wait, and those that replace them reach the frozen server too.
func TestAFullPoolOutlivesAFrozenServer(t *testing.T) {
	eachAtOnce(t, func(t *testing.T, direct *testdb.DB) {
		const size, callers = 2, 6
		proxy, address := testenv.Proxy(t, direct.URL)
		seconds := 3600
		if strings.HasSuffix(t.Name(), "/pgx") { // a native pool always connects in the background, and needs the option
			seconds = 5
		}
		db := testdb.Open(t, withConnectTimeout(direct.Kind, address, seconds))
		db.SetMaxOpenConns(size)
		s := newService(db)
		t.Cleanup(proxy.Cut)
		ctx := beforeTheLimit(t)
		s.fillPool(t, size)

		proxy.Stall()
		var calls []<-chan error
		for i := range callers {
			calls = append(calls, background(func() error { return s.enqueue(ctx, fmt.Sprint(i)) }))
		}
		late := regexp.MustCompile(`waited=([4-9]|\d\d)s`)
		testdb.Await(t, "the wait has outlasted the pool's connections", func() bool { return late.MatchString(s.logged()) })
		proxy.LoseOpen()
		proxy.Restore()

		require.NoError(t, s.stack(middleware.Config{}, s.effect)(ctx, "after"))
		assert.Equal(t, testdb.Once("after"), direct.Ledger())
		for _, call := range calls {
			<-call
		}
	})
}

// database/sql connects like this for a caller that waits for a full pool.
func TestOurOwnPoolsGiveUpAHandshakeThatHasNoDeadline(t *testing.T) {
	eachAtOnce(t, func(t *testing.T, direct *testdb.DB) {
		proxy, address := testenv.Proxy(t, direct.URL)
		proxy.Stall()
		ctx := beforeTheLimit(t)
		require.Error(t, testdb.Open(t, withConnectTimeout(direct.Kind, address, 1)).PingContext(ctx))
		assert.NoError(t, ctx.Err())
	})
}
