package outbox_test

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/ops/kept"
	"github.com/oncemill/oncemill/internal/tables"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/outbox"
	"github.com/oncemill/oncemill/store"
	"github.com/oncemill/oncemill/store/token"
)

// exercise takes a store through claiming, publishing, relaying, parking, expiry
// and pruning on db. admin is the same database, with no limits.
func exercise(t *testing.T, admin, db *testdb.DB) {
	t.Helper()
	ctx, r := t.Context(), newRig(t, db)
	e := engine.Of(r.st)
	everyByte := make([]byte, 256)
	for i := range everyByte {
		everyByte[i] = byte(i)
	}
	payloads := [][]byte{{}, everyByte, bytes.Repeat(everyByte, 200)}
	for i := range 2 * len(payloads) {
		n := i % len(payloads)
		applied, err := r.st.Once(ctx, oncemill.Key{Consumer: "c", BizType: "t", BizID: fmt.Sprint(n)}, func(ctx context.Context) error {
			msg := keyed(fmt.Sprint(n), "k")
			msg.Payload = payloads[n]
			msg.SetContext(ctx)
			return r.box.Publish("orders", msg)
		})
		require.NoError(t, err)
		require.Equal(t, i == n, applied)
	}
	later := keyed("later", "k")
	later.Metadata.Set("executeTime", fmt.Sprint(time.Now().Add(time.Hour).UnixMilli()))
	r.add("orders", later)
	stats, err := r.box.Stats(ctx)
	require.NoError(t, err)
	require.Equal(t, []int64{3, 1}, []int64{stats.Pending, stats.Delayed})
	require.Less(t, stats.OldestDue, 30*time.Minute, "no time zone shifts a row's age")

	broker := &sink{}
	stop := r.relay(broker, outbox.RelayConfig{})
	testdb.Await(t, "only the delayed row is left", func() bool { return admin.Count("outbox_message") == 1 })
	stop()
	require.Equal(t, []string{"0", "1", "2"}, broker.ids())
	for i, msg := range broker.firsts() {
		require.True(t, bytes.Equal(payloads[i], msg.Payload), "payload %d is changed", i)
	}

	letters := kept.Of(e)
	require.NoError(t, letters.Park(ctx, kept.Letter{
		LetterKey: everyByte[:32], Key: oncemill.Key{Consumer: "c", BizType: "t", BizID: "0"}, Message: message.NewMessage("", nil),
		Reason: tables.ReasonFailed, Err: assert.AnError,
	}))
	issuer, err := token.New(r.st, token.Config{})
	require.NoError(t, err)
	_, err = issuer.Issue(ctx, "scope")
	require.NoError(t, err)

	pruned, err := r.st.Prune(ctx, store.Retention{Age: time.Hour})
	require.NoError(t, err)
	require.Zero(t, pruned, "no time zone ages a record")
	admin.MustExec("UPDATE idempotent_record SET created_at = '2001-01-01'")
	pruned, err = r.st.Prune(ctx, store.Retention{Archive: true})
	require.NoError(t, err)
	require.EqualValues(t, 2, pruned, "the record with a dead letter stays")
}

func server(db *testdb.DB) string {
	if db.IsMariaDB() {
		return "mariadb"
	}
	return db.Kind
}

func TestCommonSettingsWork(t *testing.T) {
	t.Parallel()
	both := [][]string{
		{"sql_mode=''", "time_zone='-11:00'", "auto_increment_increment=7", "auto_increment_offset=3", "sql_auto_is_null=1"},
		{"sql_mode='ANSI,TRADITIONAL,NO_BACKSLASH_ESCAPES,NO_AUTO_VALUE_ON_ZERO,HIGH_NOT_PRECEDENCE,ONLY_FULL_GROUP_BY'", "time_zone='+13:00'"},
		{"sql_safe_updates=1", "default_storage_engine=MyISAM"},
		{"character_set_connection=latin1"},
		{"interpolateParams=true", "clientFoundRows=true", "parseTime=true"},
	}
	settings := map[string][][]string{
		"mysql": append([][]string{
			{"sql_require_primary_key=1", "sql_generate_invisible_primary_key=1", "binlog_format=MIXED", "transaction_isolation='SERIALIZABLE'"},
		}, both...),
		"mariadb": append([][]string{
			{"sql_mode='EMPTY_STRING_IS_NULL,SIMULTANEOUS_ASSIGNMENT'"},
			{"tx_isolation='SERIALIZABLE'", "innodb_snapshot_isolation=1", "binlog_format=STATEMENT"}, // this server keeps no binary log
		}, both...),
		"postgres": {
			{"timezone=Pacific/Kiritimati", "DateStyle=German", "IntervalStyle=sql_standard", "default_transaction_isolation=serializable"},
			{"timezone=Pacific/Pago_Pago", "standard_conforming_strings=off", "client_encoding=LATIN1", "array_nulls=off", "transform_null_equals=on"},
			{"default_query_exec_mode=simple_protocol"},
			{"default_query_exec_mode=exec", "synchronous_commit=off"},
		},
	}
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		for _, options := range settings[server(db)] {
			t.Run(options[0], func(t *testing.T) {
				db := testdb.New(t, db.Kind)
				exercise(t, db, db.With(options...))
			})
		}
	}, testdb.Postgres, testdb.MySQL)
}

func TestUnsafeSettingsAreRefusedByName(t *testing.T) {
	t.Parallel()
	both := []string{"sql_select_limit=2", "sql_select_limit=1000", "max_join_size=1000", "completion_type=CHAIN", "completion_type=2", "unique_checks=0"}
	settings := map[string][]string{
		"mysql":    append([]string{"binlog_format=STATEMENT", "transaction_isolation='READ-UNCOMMITTED'"}, both...),
		"mariadb":  append([]string{"tx_isolation='READ-UNCOMMITTED'", "sql_mode=ORACLE"}, both...),
		"postgres": {"bytea_output=escape"},
	}
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		db.Store(store.Config{})
		for _, option := range settings[server(db)] {
			name, _, _ := strings.Cut(option, "=")
			_, err := db.With(option).TryStore(store.Config{})
			assert.ErrorContains(t, err, name+" is ", option)
		}
	}, testdb.Postgres, testdb.MySQL)
}

// A pooler in transaction mode gives a client another session, without the
// statements that it prepared. DEALLOCATE ALL has the same effect.
func TestAPoolerThatLosesPreparedStatementsIsNamed(t *testing.T) {
	t.Parallel()
	admin := testdb.New(t, testdb.Postgres)
	reopen := func(db *testdb.DB) error {
		db.SetMaxOpenConns(1)
		db.Store(store.Config{})
		db.MustExec("DO 'BEGIN EXECUTE ''DEALLOCATE ALL''; END'")
		_, err := db.TryStore(store.Config{})
		return err
	}
	require.ErrorContains(t, reopen(admin.With()), "default_query_exec_mode=exec")
	require.NoError(t, reopen(admin.With("default_query_exec_mode=exec")))
}
