package outbox_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/outbox"
	"github.com/oncemill/oncemill/store"
)

// enter is the statement that makes a tenant's schema the default one.
func enter(tenant *testdb.DB) string {
	if tenant.Kind == testdb.MySQL {
		return "USE " + tenant.Schema()
	}
	return "SET LOCAL search_path = " + tenant.Schema()
}

func TestATransactionInATenantsSchemaPublishesToTheStoresOutbox(t *testing.T) {
	eachRig(t, func(t *testing.T, r rig) {
		tenant := testdb.New(t, r.Kind)
		tenant.Store(store.Config{}) // it has tables of the same names, which no relay reads
		db := r.With()
		db.SetMaxOpenConns(1) // USE outlasts its transaction, so every later statement meets it
		own := newRig(t, db)

		tx, err := db.BeginTx(t.Context(), nil)
		require.NoError(t, err)
		_, err = tx.Exec(enter(tenant))
		require.NoError(t, err)
		require.NoError(t, own.box.Publisher(tx).Publish("orders", keyed("producer", "k")))
		_, err = tx.Exec("INSERT INTO ledger VALUES ('producer')")
		require.NoError(t, err)
		require.NoError(t, tx.Commit())

		for range 2 {
			_, err = own.st.Once(t.Context(), oncemill.Key{Consumer: "c", BizType: "t", BizID: "1"}, func(ctx context.Context) error {
				require.NoError(t, db.InTx(ctx, enter(tenant)))
				msg := keyed("handler", "k")
				msg.SetContext(ctx)
				require.NoError(t, own.box.Publish("orders", msg))
				return db.Effect(ctx, "handler")
			})
			require.NoError(t, err)
		}

		assert.Equal(t, testdb.Once("producer", "handler"), tenant.Ledger(), "the path is left as it was")
		assert.Zero(t, tenant.Count("outbox_message")+tenant.Count("idempotent_record"))
		require.Equal(t, 2, r.Count("outbox_message"))
		broker := &sink{}
		own.relay(broker, outbox.RelayConfig{})
		r.awaitEmpty()
		assert.Equal(t, []string{"producer", "handler"}, broker.ids())
	}, testdb.Postgres, testdb.MySQL)
}

func TestATemporaryTableDoesNotTakeTheMessage(t *testing.T) {
	eachRig(t, func(t *testing.T, r rig) {
		tx, err := r.With().BeginTx(t.Context(), nil)
		require.NoError(t, err)
		_, err = tx.Exec("CREATE TEMPORARY TABLE outbox_message AS SELECT * FROM outbox_message")
		require.NoError(t, err)
		require.NoError(t, r.box.Publisher(tx).Publish("orders", keyed("m", "k")))
		require.NoError(t, tx.Commit())
		assert.Equal(t, 1, r.Count("outbox_message"))
	}, testdb.Postgres, testdb.SQLite)
}
