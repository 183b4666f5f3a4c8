package outbox_test

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
	"github.com/oncemill/oncemill/outbox"
	"github.com/oncemill/oncemill/store"
)

// startErr is the error of starting a store and its relay.
func startErr(t *testing.T, db *testdb.DB) error {
	t.Helper()
	st, err := db.TryStore(store.Config{})
	if err != nil {
		return err
	}
	box, err := outbox.New(st, outbox.Config{})
	require.NoError(t, err)
	return rig{box: box}.relayErr()
}

const (
	alterOutbox = "ALTER TABLE outbox_message "
	skipRow     = "CREATE FUNCTION skip_row() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END'"
	pgRow       = `INSERT INTO outbox_message (id, topic, message_id, biz_id, biz_type, msg_key, metadata, payload) VALUES `
)

// damage is something done to the tables, what start-up says of it, and the remedy.
type damage struct{ change, want, mend string }

func TestTablesThatWereChangedAreRefusedUntilMended(t *testing.T) {
	trigger := func(when string) string {
		return "CREATE TRIGGER own " + when + " ON outbox_message FOR EACH ROW EXECUTE FUNCTION skip_row()"
	}
	const dropTrigger = "DROP TRIGGER own ON outbox_message"
	damages := map[string][]damage{
		testdb.Postgres: {
			{alterOutbox + "ENABLE ROW LEVEL SECURITY", "row-level security", "CREATE POLICY open ON outbox_message USING (true)"},
			{"CREATE POLICY narrow ON outbox_message AS RESTRICTIVE FOR DELETE USING (id < 5)", "row-level security", alterOutbox + "DISABLE ROW LEVEL SECURITY"},
			{"ALTER TABLE oncemill_meta ENABLE ROW LEVEL SECURITY", "oncemill_meta: row-level security", "ALTER TABLE oncemill_meta DISABLE ROW LEVEL SECURITY"},
			{skipRow + ";" + trigger("BEFORE INSERT"), "trigger own runs before each INSERT", dropTrigger},
			{trigger("BEFORE DELETE"), "trigger own runs before each DELETE", dropTrigger + ";" + trigger("AFTER INSERT OR UPDATE OR DELETE")},
			{"CREATE RULE quiet AS ON INSERT TO dead_letter DO INSTEAD NOTHING", "rule quiet", "DROP RULE quiet ON dead_letter"},
			{alterOutbox + "ALTER id SET CACHE 20", "CACHE 1", "ALTER SEQUENCE outbox_message_id_seq CACHE 1"},
			{alterOutbox + "ALTER id SET CYCLE", "NO CYCLE", "ALTER SEQUENCE outbox_message_id_seq INCREMENT 1 NO CYCLE"},
			{"ALTER SEQUENCE outbox_message_id_seq SET UNLOGGED", "SET LOGGED", "ALTER SEQUENCE outbox_message_id_seq SET LOGGED"},
			{alterOutbox + "SET UNLOGGED", "SET LOGGED", alterOutbox + "SET LOGGED"},
			{pgRow + "(500, '', '', '', '', '', '', '')", "sequence is behind", "SELECT setval('outbox_message_id_seq', max(id)) FROM outbox_message"},
			{alterOutbox + "ALTER id RESTART WITH 500", "sequence is behind", alterOutbox + "ALTER id RESTART WITH 501; DELETE FROM outbox_message"},
			{alterOutbox + "ALTER id DROP IDENTITY", "column id has lost", "CREATE SEQUENCE ids; GRANT ALL ON ids TO PUBLIC;" + alterOutbox + "ALTER id SET DEFAULT nextval('ids')"},
			{"ALTER SEQUENCE ids CACHE 5", "ids CACHE 1", "ALTER SEQUENCE ids CACHE 1"},
			{alterOutbox + "ALTER due_at TYPE timestamp", "due_at has no time zone", alterOutbox + "ALTER due_at TYPE timestamptz"},
			{alterOutbox + "ADD tenant int NOT NULL", "column tenant was added", alterOutbox + "ALTER tenant SET DEFAULT 0"},
			{"CREATE PUBLICATION SCHEMA_NAME FOR TABLE outbox_message;" + alterOutbox + "REPLICA IDENTITY NOTHING", "no replica identity", alterOutbox + "REPLICA IDENTITY DEFAULT"},
			{
				`ALTER TABLE idempotent_record RENAME TO plain; CREATE TABLE idempotent_record (LIKE plain INCLUDING ALL) PARTITION BY LIST (biz_id);
				CREATE UNLOGGED TABLE rest PARTITION OF idempotent_record DEFAULT; GRANT ALL ON idempotent_record TO PUBLIC`,
				"partition rest is unlogged", "ALTER TABLE rest SET LOGGED",
			},
		},
		testdb.MySQL: {
			{alterOutbox + "MODIFY id BIGINT NOT NULL", "column id has lost", alterOutbox + "MODIFY id BIGINT NOT NULL AUTO_INCREMENT"},
			{alterOutbox + "ALTER state DROP DEFAULT", "column state has lost", alterOutbox + "ALTER state SET DEFAULT 0"},
			{alterOutbox + "MODIFY payload BLOB NOT NULL", "payload is blob", alterOutbox + "MODIFY payload LONGBLOB NOT NULL"},
			{
				"ALTER TABLE idempotent_record MODIFY created_at DATETIME(6) NOT NULL DEFAULT CURRENT_TIMESTAMP(6)", "created_at follows each session's time zone",
				"ALTER TABLE idempotent_record MODIFY created_at DATETIME(6) NOT NULL DEFAULT (UTC_TIMESTAMP(6))",
			},
			{alterOutbox + "DROP INDEX outbox_message_due", "index outbox_message_due is missing", "CREATE INDEX outbox_message_due ON outbox_message (state, due_at, id)"},
			{alterOutbox + "ADD tenant INT NOT NULL", "column tenant was added", alterOutbox + "MODIFY tenant INT"},
		},
	}
	eachRig(t, func(t *testing.T, admin rig) {
		user := admin.User("SELECT, INSERT, UPDATE, DELETE ON *")
		if admin.Kind == testdb.Postgres {
			admin.MustExec("GRANT SELECT ON outbox_message_id_seq TO " + user.UserName())
			t.Cleanup(func() { admin.MustExec("DROP PUBLICATION IF EXISTS " + admin.Schema()) })
		}
		for _, d := range damages[admin.Kind] {
			admin.MustExec(strings.ReplaceAll(d.change, "SCHEMA_NAME", admin.Schema()))
			assert.ErrorContains(t, startErr(t, user), d.want, d.change)
			admin.MustExec(d.mend)
			require.NoError(t, startErr(t, user), d.mend)
		}
		exercise(t, admin.DB, user)
	}, testdb.Postgres, testdb.MySQL)
}

func TestATriggerThatComesLaterCannotSwallowAMessage(t *testing.T) {
	eachRig(t, func(t *testing.T, r rig) {
		r.MustExec(skipRow + "; CREATE TRIGGER own BEFORE INSERT ON outbox_message FOR EACH ROW EXECUTE FUNCTION skip_row()")
		tx, err := r.BeginTx(t.Context(), nil)
		require.NoError(t, err)
		defer func() { _ = tx.Rollback() }()
		require.ErrorContains(t, r.box.Publisher(tx).Publish("orders", keyed("1", "k")), "took 0 of 1 rows")
	}, testdb.Postgres)
}

// These settings belong to the whole server.
func TestServerWideSettings(t *testing.T) {
	t.Parallel()
	server := testenv.Private(t, testenv.MariaDB)
	admin := testdb.Open(t, server.URL())
	for _, d := range []damage{
		{"innodb_flush_log_at_trx_commit = 0", "innodb_flush_log_at_trx_commit is 0", "innodb_flush_log_at_trx_commit = 1"},
		{"autocommit = 0", "autocommit=1", "autocommit = 1"},
		{"max_allowed_packet = 1048576", "max_allowed_packet is 1048576", "max_allowed_packet = 4194304"},
	} {
		admin.MustExec("SET GLOBAL " + d.change)
		assert.ErrorContains(t, startErr(t, admin.With()), d.want)
		admin.MustExec("SET GLOBAL " + d.mend)
	}

	t.Run("the smallest max_allowed_packet", func(t *testing.T) {
		r := newRig(t, admin.With())
		var err error
		r.box, err = outbox.New(r.st, outbox.Config{MaxPayloadBytes: 8 << 20})
		require.NoError(t, err)
		var msgs []*message.Message
		for i, size := range []int{1_000_000, 1_900_000, 1_000_000, 1_000_000, 1_000_000} {
			msgs = append(msgs, message.NewMessage(fmt.Sprint(i), make([]byte, size))) // the driver doubles zero bytes
		}
		tx := r.open("orders", msgs...)
		defer func() { _ = tx.Rollback() }()
		err = r.box.Publisher(tx).Publish("orders", keyed("refused with it", "k"), message.NewMessage("huge", bytes.Repeat([]byte("x"), 5<<20)))
		require.ErrorIs(t, err, oncemill.ErrTooLarge)
		require.ErrorContains(t, err, "max_allowed_packet")
		require.NoError(t, tx.Commit())
		broker := &sink{}
		r.relay(broker, outbox.RelayConfig{})
		r.awaitEmpty()
		assert.ElementsMatch(t, []string{"0", "1", "2", "3", "4"}, broker.ids())
	})

	t.Run("semi-synchronous replication", func(t *testing.T) {
		user := admin.User("SELECT ON oncemill_meta", "SELECT, UPDATE, DELETE ON outbox_message",
			"SELECT, INSERT, DELETE ON outbox_sent", "SELECT, INSERT, UPDATE ON outbox_sent_total", "SELECT, INSERT ON outbox_route")
		require.NoError(t, startErr(t, user))
		admin.MustExec("SET GLOBAL rpl_semi_sync_master_enabled = ON")
		require.ErrorContains(t, startErr(t, user), "needs INSERT, UPDATE on oncemill_meta")
	})
}
