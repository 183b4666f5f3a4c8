package redistoken_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/testkit/testchild"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
	"github.com/oncemill/oncemill/store/token/redistoken"
)

const scope = "checkout:42"

func open(t *testing.T, url string, cfg redistoken.Config) (*redistoken.Issuer, *redis.Client, string) {
	t.Helper()
	opts, err := redis.ParseURL(url)
	require.NoError(t, err)
	client := redis.NewClient(opts)
	t.Cleanup(func() { _ = client.Close() })
	tokens, err := redistoken.New(client, cfg)
	require.NoError(t, err)
	tok, err := tokens.Issue(t.Context(), scope)
	require.NoError(t, err)
	return tokens, client, tok
}

func TestOneSubmitWins(t *testing.T) {
	tokens, _, tok := open(t, testenv.URL(t, testenv.Redis), redistoken.Config{})
	assert.ErrorIs(t, tokens.Consume(t.Context(), "checkout:43", tok), redistoken.ErrInvalid)
	var winners atomic.Int32
	var wg sync.WaitGroup
	for range 50 {
		wg.Go(func() {
			if err := tokens.Consume(t.Context(), scope, tok); err == nil {
				winners.Add(1)
			} else {
				assert.ErrorIs(t, err, redistoken.ErrInvalid)
			}
		})
	}
	wg.Wait()
	assert.EqualValues(t, 1, winners.Load())
}

func TestExpiry(t *testing.T) {
	prefix := testenv.Name("token")
	tokens, client, tok := open(t, testenv.URL(t, testenv.Redis), redistoken.Config{TTL: 20 * time.Millisecond, Prefix: prefix})
	testdb.Await(t, "the token expires", func() bool {
		keys, err := client.Keys(t.Context(), prefix+"*").Result()
		return err == nil && len(keys) == 0
	})
	assert.ErrorIs(t, tokens.Consume(t.Context(), scope, tok), redistoken.ErrInvalid)

	_, err := redistoken.New(client, redistoken.Config{TTL: 60})
	assert.ErrorContains(t, err, "TTL")
	_, err = redistoken.New(nil, redistoken.Config{})
	assert.ErrorContains(t, err, "client is nil")
}

func TestOutageKeepsTheToken(t *testing.T) {
	url := testenv.URL(t, testenv.Redis)
	proxy, proxied := testenv.Proxy(t, url)
	tokens, _, tok := open(t, proxied, redistoken.Config{})
	proxy.Cut()
	assert.ErrorIs(t, tokens.Consume(t.Context(), scope, tok), oncemill.ErrUnavailable)
	_, err := tokens.Issue(t.Context(), scope)
	assert.ErrorIs(t, err, oncemill.ErrUnavailable)
	proxy.Restore()
	assert.NoError(t, tokens.Consume(t.Context(), scope, tok))
}

func init() {
	testchild.Role("submitter", func(args []string) error {
		opts, err := redis.ParseURL(args[0])
		if err != nil {
			return err
		}
		tokens, err := redistoken.New(redis.NewClient(opts), redistoken.Config{})
		if err != nil {
			return err
		}
		if err = tokens.Consume(context.Background(), scope, args[1]); err == nil {
			testchild.Hang()
		}
		return err
	})
}

// TestKillUsesTheTokenUp shows the gap that the SQL tokens do not have.
func TestKillUsesTheTokenUp(t *testing.T) {
	url := testenv.URL(t, testenv.Redis)
	tokens, _, tok := open(t, url, redistoken.Config{})
	testchild.Start(t, "submitter", url, tok)()
	assert.ErrorIs(t, tokens.Consume(t.Context(), scope, tok), redistoken.ErrInvalid)
}
