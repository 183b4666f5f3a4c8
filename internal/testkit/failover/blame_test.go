package failover_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/middleware"
	"github.com/oncemill/oncemill/middleware/httpidem"
)

func TestOnlyOurOwnConnectionShowsAnOutage(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		s := newService(db)
		// The other database is a read-only pool of the same kind.
		other := testdb.Open(t, db.URL)
		other.SetMaxOpenConns(1)
		other.MustExec(map[string]string{
			testdb.SQLite: "PRAGMA query_only = 1", testdb.Postgres: "SET default_transaction_read_only = on", testdb.MySQL: "SET SESSION TRANSACTION READ ONLY",
		}[db.Kind])
		failures := map[string]func(context.Context) error{
			"another database is read-only": func(context.Context) error { _, err := other.Exec("DELETE FROM ledger"); return err },
			"another PostgreSQL is full":    func(context.Context) error { return &pgconn.PgError{Code: "53300"} },
			"another MySQL is read-only":    func(context.Context) error { return &mysql.MySQLError{Number: 1290} },
		}
		if db.Kind == testdb.Postgres {
			failures["a NUL byte"] = func(ctx context.Context) error { return s.InTx(ctx, "SELECT 'a\x00b'") }
			failures["its own doing"] = func(ctx context.Context) error { return s.InTx(ctx, "SET TRANSACTION READ ONLY; DELETE FROM ledger") }
		}
		ctx := beforeTheLimit(t)
		for name, fail := range failures {
			for kind, mark := range map[string]func(error) error{"plain": func(err error) error { return err }, "permanent": oncemill.Permanent} {
				deliver := s.stack(middleware.Config{MaxAttempts: 2, MaxBackoff: 1}, func(msg *message.Message) error { return mark(fail(msg.Context())) })
				require.NoError(t, deliver(ctx, name+kind), name)
			}
		}
		assert.Equal(t, 2*len(failures), db.Count("dead_letter"))
	})
}

func TestAProxysErrorLeavesACommitUnknown(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		var answer atomic.Pointer[error]
		var conflict atomic.Bool
		s := newHookedService(t, db, func(ctx context.Context, tx dbconn.Tx) error {
			if conflict.Swap(false) {
				assert.NoError(t, tx.Rollback(ctx))
				return &mysql.MySQLError{Number: 3101}
			}
			err := tx.Commit(ctx)
			if lie := answer.Swap(nil); lie != nil {
				return *lie
			}
			return err
		})
		web := must(httpidem.New(s.store, httpidem.Config{SharedKeys: true})).Middleware(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
		answers := []error{
			&pgconn.PgError{Severity: "ERROR", Code: "08P01"}, &pgconn.PgError{Severity: "ERROR", Code: "40003"},
			&pgconn.PgError{Severity: "FATAL", Code: "25P04"},
		}
		if db.Kind == testdb.MySQL {
			answers = nil
			for _, number := range []uint16{2013, 2006, 1180, 1105, 9001} {
				answers = append(answers, &mysql.MySQLError{Number: number})
			}
			conflict.Store(true)
			require.NoError(t, s.store.InTx(t.Context(), func(ctx context.Context) error { return s.Effect(ctx, "conflict") }))
		}
		for i, lie := range answers {
			id := fmt.Sprint(i)
			answer.Store(&lie)
			applied, err := s.once(t.Context(), id)
			require.NoError(t, err, "%v", lie)
			assert.True(t, applied, lie)
			assert.Equal(t, 1, s.Ledger()[id], lie)

			answer.Store(&lie)
			r, w := httptest.NewRequest(http.MethodPost, "/", nil), httptest.NewRecorder()
			r.Header.Set(httpidem.HeaderKey, id)
			web.ServeHTTP(w, r)
			assert.Equal(t, http.StatusServiceUnavailable, w.Code, lie)
		}
	}, servers...)
}
