package outbox_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/middleware"
	"github.com/oncemill/oncemill/middleware/httpidem"
	"github.com/oncemill/oncemill/middleware/lease"
	"github.com/oncemill/oncemill/outbox"
	"github.com/oncemill/oncemill/store"
	"github.com/oncemill/oncemill/store/token"
)

func (r rig) relayErr() error {
	_, err := outbox.NewRelay(r.box, &sink{}, outbox.RelayConfig{})
	return err
}

func TestEachJobNamesTheRightThatItLacks(t *testing.T) {
	eachRig(t, func(t *testing.T, admin rig) {
		r := newRig(t, admin.User("SELECT, INSERT, UPDATE ON *"))
		require.ErrorContains(t, r.relayErr(), "GRANT DELETE ON")
		require.ErrorContains(t, r.relayErr(), "the relay needs DELETE on outbox_message")
		require.ErrorContains(t, r.st.RunPruner(t.Context(), store.Retention{}), "the pruner needs DELETE on idempotent_record")
		_, err := middleware.NewGuard(r.st, middleware.Config{})
		assert.ErrorContains(t, err, "the guard needs DELETE on dead_letter")
		_, err = httpidem.New(r.st, httpidem.Config{SharedKeys: true})
		assert.ErrorContains(t, err, "needs DELETE on http_response")
		_, err = lease.NewGuard(lease.SQL(r.st), lease.Config{})
		assert.ErrorContains(t, err, "needs DELETE on effect_lease")
		_, err = token.New(r.st, token.Config{})
		assert.ErrorContains(t, err, "needs DELETE on one_time_token")
	}, testdb.Postgres, testdb.MySQL)
}

// These are the grants in docs/databases.md.
func TestEachJobRunsOnItsOwnGrants(t *testing.T) {
	eachRig(t, func(t *testing.T, admin rig) {
		const meta = "SELECT ON oncemill_meta"
		producer := newRig(t, admin.User(meta, "INSERT ON outbox_message"))
		producer.add("orders", keyed("1", "k"), keyed("2", "k"))
		require.ErrorContains(t, producer.relayErr(), "needs SELECT, UPDATE, DELETE on outbox_message")

		broker := &sink{}
		stop := newRig(t, admin.User(meta, "SELECT, UPDATE, DELETE ON outbox_message",
			"SELECT, INSERT, DELETE ON outbox_sent", "SELECT, INSERT, UPDATE ON outbox_sent_total", "SELECT, INSERT ON outbox_route")).relay(broker, outbox.RelayConfig{})
		admin.awaitEmpty()
		stop()
		assert.Equal(t, []string{"1", "2"}, broker.ids())

		consumer := newRig(t, admin.User(meta, "SELECT, INSERT ON idempotent_record",
			"SELECT, INSERT, UPDATE, DELETE ON dead_letter", "SELECT, INSERT, DELETE ON dead_letter_part",
			"SELECT, INSERT, UPDATE, DELETE ON waiting_message", "SELECT, INSERT, UPDATE, DELETE ON process_run", "SELECT, INSERT, UPDATE ON consumer",
			"SELECT, INSERT, DELETE ON oncemill_history"))
		_, err := middleware.NewGuard(consumer.st, middleware.Config{})
		require.NoError(t, err)
		for _, first := range []bool{true, false} {
			applied, err := consumer.st.Once(t.Context(), oncemill.Key{Consumer: "c", BizType: "t", BizID: "1"}, func(context.Context) error { return nil })
			require.NoError(t, err)
			assert.Equal(t, first, applied)
		}

		admin.MustExec("UPDATE idempotent_record SET created_at = '2001-01-01'")
		pruner := newRig(t, admin.User(meta, "SELECT, UPDATE, DELETE ON idempotent_record",
			"SELECT ON dead_letter", "SELECT ON waiting_message", "INSERT ON idempotent_record_archive",
			"SELECT, DELETE ON oncemill_history", "INSERT, UPDATE ON oncemill_meta"))
		pruned, err := pruner.st.Prune(t.Context(), store.Retention{Archive: true})
		require.NoError(t, err)
		assert.EqualValues(t, 1, pruned)

		_, err = admin.User("INSERT ON outbox_message").TryStore(store.Config{})
		require.ErrorContains(t, err, "needs SELECT on oncemill_meta")
	}, testdb.Postgres, testdb.MySQL)
}

func TestRightsFromARoleCount(t *testing.T) {
	eachRig(t, func(t *testing.T, admin rig) {
		role := admin.Schema() + "_role"
		admin.MustExec("CREATE ROLE " + role)
		t.Cleanup(func() { admin.MustExec("DROP ROLE " + role) })
		admin.MustExec("GRANT SELECT, INSERT, UPDATE, DELETE ON " + admin.Schema() + ".* TO " + role)
		user := admin.User(role)
		admin.MustExec("SET DEFAULT ROLE " + role + map[bool]string{true: " FOR ", false: " TO "}[admin.IsMariaDB()] + user.UserName())
		exercise(t, admin.DB, user)
	}, testdb.MySQL)
}
