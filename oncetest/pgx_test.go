package oncetest_test

import (
	"context"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/datalayers/pgxtx"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/oncetest"
	"github.com/oncemill/oncemill/store"
)

func TestPgxHandlers(t *testing.T) {
	for _, outside := range []bool{false, true} {
		db := testdb.New(t, testdb.Postgres)
		pool := db.PgxPool()
		failure := failureOf(t, func(tb oncetest.TB) {
			kit, state := shop(tb, oncetest.Config{
				DB: db.DB, Dialect: db.Dialect,
				NewStore: func(ctx context.Context, cfg store.Config) (*store.Store, error) {
					return pgxtx.NewStore(ctx, pool, cfg)
				},
			})
			kit.CheckConsumer(func(msg *message.Message) error {
				tx, err := pgxtx.From(msg.Context())
				if outside {
					_, err = pool.Exec(msg.Context(), deduct)
				} else if err == nil {
					_, err = tx.Exec(msg.Context(), deduct)
				}
				return err
			}, order("A"), state)
		})
		if outside {
			require.Contains(t, failure, "outside the guard's transaction")
		} else {
			require.Empty(t, failure)
		}
	}
}
