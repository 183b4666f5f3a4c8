package token_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/ops/dburl"
	"github.com/oncemill/oncemill/internal/testkit/testchild"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/store"
	"github.com/oncemill/oncemill/store/token"
)

const scope = "checkout:42"

var errSubmit = errors.New("the submit failed")

type form struct {
	*token.Issuer
	db    *testdb.DB
	store *store.Store
}

func (f form) with(t *testing.T, cfg token.Config) form {
	t.Helper()
	var err error
	f.Issuer, err = token.New(f.store, cfg)
	require.NoError(t, err)
	return f
}

func (f form) issue(t *testing.T) string {
	t.Helper()
	tok, err := f.Issue(t.Context(), scope)
	require.NoError(t, err)
	return tok
}

func (f form) submit(scope, tok string) error {
	return f.store.InTx(context.Background(), func(ctx context.Context) error { return f.Consume(ctx, scope, tok) })
}

func TestTokens(t *testing.T) {
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		f := form{db: db, store: db.Store(store.Config{})}.with(t, token.Config{})
		for name, test := range map[string]func(*testing.T, form){
			"refusals": testRefusals, "race": testRace, "issue in a transaction": testIssueInTx, "expiry": testExpiry, "SIGKILL": testKill,
		} {
			t.Run(name, func(t *testing.T) { test(t, f) })
		}
	})
}

func testRefusals(t *testing.T, f form) {
	tok := f.issue(t)
	assert.Regexp(t, `^[A-Z2-7]{26,}$`, tok)
	for _, wrong := range []string{"", tok + " ", strings.ToLower(tok), "' OR ''='", strings.Repeat("A", 1<<20)} {
		assert.ErrorIs(t, f.submit(scope, wrong), token.ErrInvalid)
	}
	assert.ErrorIs(t, f.submit("checkout:43", tok), token.ErrInvalid)
	assert.ErrorIs(t, f.Consume(t.Context(), scope, tok), store.ErrNoTx)
	assert.ErrorContains(t, f.db.Store(store.Config{}).InTx(t.Context(), func(ctx context.Context) error { return f.Consume(ctx, scope, tok) }), "another store")
	assert.NoError(t, f.submit(scope, tok))
	assert.True(t, oncemill.IsPermanent(f.submit(scope, tok)))

	_, err := f.Issue(t.Context(), "")
	assert.ErrorContains(t, err, "scope is empty")
	_, err = token.New(f.store, token.Config{TTL: -time.Hour})
	assert.ErrorContains(t, err, "TTL")
	_, err = token.New(nil, token.Config{})
	assert.ErrorContains(t, err, "store is nil")
}

// testRace has the first two winners roll back, which must pass the token on.
func testRace(t *testing.T, f form) {
	tok := f.issue(t)
	var winners atomic.Int32
	var wg sync.WaitGroup
	for range 12 {
		wg.Go(func() {
			err := f.store.InTx(t.Context(), func(ctx context.Context) error {
				if err := f.Consume(ctx, scope, tok); err != nil {
					return err
				}
				if winners.Add(1) <= 2 {
					return errSubmit
				}
				return f.db.Effect(ctx, tok)
			})
			if err != nil && !errors.Is(err, errSubmit) {
				assert.ErrorIs(t, err, token.ErrInvalid)
			}
		})
	}
	wg.Wait()
	assert.Equal(t, testdb.Once(tok), f.db.Ledger())
}

func testIssueInTx(t *testing.T, f form) {
	for result, want := range map[error]error{nil: nil, errSubmit: token.ErrInvalid} {
		var tok string
		require.ErrorIs(t, f.store.InTx(t.Context(), func(ctx context.Context) (err error) {
			tok, err = f.Issue(ctx, scope)
			return errors.Join(err, result)
		}), result)
		assert.ErrorIs(t, f.submit(scope, tok), want)
	}
}

func testExpiry(t *testing.T, f form) {
	live, short := f.issue(t), f.with(t, token.Config{TTL: time.Millisecond})
	before := f.db.Count("one_time_token")
	tok := short.issue(t)
	testdb.Await(t, "the token expires", func() bool {
		return errors.Is(f.store.InTx(t.Context(), func(ctx context.Context) error {
			return errors.Join(f.Consume(ctx, scope, tok), errSubmit)
		}), token.ErrInvalid)
	})

	// The hundredth token sets off a sweep, which follows the commit.
	require.NoError(t, f.store.InTx(t.Context(), func(ctx context.Context) (err error) {
		for i := 0; i < 100 && err == nil; i++ {
			_, err = short.Issue(ctx, scope)
		}
		return err
	}))
	testdb.Await(t, "expired tokens are removed", func() bool { return f.db.Count("one_time_token") < before+100 })
	assert.NoError(t, f.submit(scope, live))
}

func init() {
	testchild.Role("submitter", func(args []string) error {
		db, dialect, err := dburl.Open(args[0])
		if err != nil {
			return err
		}
		st, err := store.New(context.Background(), db, dialect, store.Config{})
		if err != nil {
			return err
		}
		tokens, err := token.New(st, token.Config{})
		if err != nil {
			return err
		}
		return st.InTx(context.Background(), func(ctx context.Context) error {
			err := tokens.Consume(ctx, scope, args[1])
			if err == nil {
				testchild.Hang()
			}
			return err
		})
	})
}

func testKill(t *testing.T, f form) {
	tok := f.issue(t)
	testchild.Start(t, "submitter", f.db.URL, tok)()
	assert.NoError(t, f.submit(scope, tok))
	assert.ErrorIs(t, f.submit(scope, tok), token.ErrInvalid)
}
