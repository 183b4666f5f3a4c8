package release_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/database/schema"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/outbox"
	"github.com/oncemill/oncemill/store"
)

var writeDumps = flag.Bool("write-dumps", false, "write the dumps of a new schema version")

func dumpPath(version int, kind string) string {
	return fmt.Sprintf("testdata/v%d-%s.sql", version, kind)
}

// TestThisVersionHasDumps never replaces one: a released dump is the promise.
func TestThisVersionHasDumps(t *testing.T) {
	for _, kind := range []string{testdb.SQLite, testdb.Postgres, testdb.MySQL} {
		path := dumpPath(schema.Version, kind)
		if _, err := os.Stat(path); *writeDumps && errors.Is(err, os.ErrNotExist) {
			db := testdb.New(t, kind)
			fill(t, db)
			require.NoError(t, os.WriteFile(path, []byte(dump(t, db)), 0o644))
		}
		require.FileExists(t, path, "run this test with -write-dumps")
	}
}

// fill stores one of each kind of row, through the library.
func fill(t *testing.T, db *testdb.DB) {
	s := openShop(t, db)
	s.deliver(stored("applied"), nil)
	s.deliver(stored("dead"), oncemill.Permanent(errors.New("no such product")))

	stop := s.consume(func(*message.Message) error { return errStillBroken }, stored("waiting"))
	testdb.Await(t, "the message waits", func() bool { return s.Count("waiting_message WHERE lease_token = 0") == 1 })
	stop()

	add := func(msg *message.Message) {
		require.NoError(t, s.store.InTx(t.Context(), func(ctx context.Context) error {
			msg.SetContext(ctx)
			return s.box.Publish(topic, msg)
		}))
	}
	add(stored("sent"))
	add(stored("parked"))
	stop = s.relay(func(msg *message.Message) error {
		if msg.Metadata[oncemill.MetadataBizID] == "sent" {
			return nil
		}
		return oncemill.Permanent(errors.New("too large"))
	})
	testdb.Await(t, "the row is parked", func() bool { return s.stats() == outbox.Stats{Parked: 1} && s.Count("outbox_sent_total") == 1 })
	stop()
	add(stored("pending"))
	delayed := stored("delayed")
	delayed.Metadata.Set(oncemill.MetadataExecuteTime, "7258118400000") // the year 2200
	add(delayed)
}

func dump(t *testing.T, db *testdb.DB) string {
	text, err := store.MigrationSQL(db.Dialect, store.Config{}, 0)
	require.NoError(t, err)
	for _, table := range []string{
		"idempotent_record", "outbox_message", "dead_letter", "waiting_message", "consumer",
		"outbox_sent", "outbox_sent_total", "outbox_route", "oncemill_history",
	} {
		text += inserts(t, db, table)
	}
	return text
}

func inserts(t *testing.T, db *testdb.DB, table string) (text string) {
	rows, err := db.Query("SELECT * FROM " + table + " ORDER BY 1")
	require.NoError(t, err)
	defer rows.Close()
	columns, err := rows.Columns()
	require.NoError(t, err)
	first := slices.Index(columns, "id") + 1 // the database numbers the rows again
	for rows.Next() {
		values := make([]any, len(columns))
		for i := range values {
			values[i] = new(any)
		}
		require.NoError(t, rows.Scan(values...))
		literals := make([]string, len(columns))
		for i, value := range values {
			literals[i] = literal(db.Kind, columns[i], *value.(*any))
		}
		text += fmt.Sprintf("\nINSERT INTO %s (%s)\nVALUES (%s);\n", table, strings.Join(columns[first:], ", "), strings.Join(literals[first:], ", "))
	}
	require.NoError(t, rows.Err())
	return text
}

func literal(kind, column string, value any) string {
	switch v := value.(type) {
	case nil:
		return "NULL"
	case time.Time:
		return "'" + v.UTC().Format(time.RFC3339Nano) + "'"
	case []byte:
		if strings.HasSuffix(column, "_at") {
			return "'" + string(v) + "'"
		}
		if kind == testdb.Postgres {
			return fmt.Sprintf(`'\x%x'`, v)
		}
		return fmt.Sprintf("x'%x'", v)
	}
	return fmt.Sprint(value)
}
