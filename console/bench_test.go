package console_test

import (
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/console"
	"github.com/oncemill/oncemill/internal/tables"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/store"
)

var (
	benchRecords = flag.Int("records", 20_000, "how many records BenchmarkPages makes")
	benchLetters = flag.Int("dead-letters", 2_000, "how many dead letters it makes")
	benchBacklog = flag.Int("backlog", 2_000, "how many rows it puts in each of the outbox, the sent log and the waiting table")
)

type benchPage struct{ name, address string }

// benchPages is every page. The first overview also runs the slow checks, which Run would have done.
var benchPages = []benchPage{
	{"overview", ""},
	{"trace/applied", "trace?id=ORD-000000007"},
	{"trace/dead", "trace?id=DEAD-000000007"},
	{"trace/near", "trace?id=ord-000000007"},
	{"trace/unknown", "trace?id=nothing"},
	{"dead", "dead"},
	{"dead/consumer", "dead?consumer=consumer-1"},
	{"dead/error", "dead?error=out+of+stock"},
	{"dead/no-match", "dead?error=nothing"},
	{"dead/outbox", "dead?source=outbox&topic=topic-0"},
	{"waiting", "waiting"},
	{"waiting/consumer", "waiting?consumer=consumer-1"},
	{"message", "message?ref=d7"},
	{"payload", "payload?ref=d7"},
	{"confirm/ticked", "confirm?action=discard&ref=d7&ref=d8"},
	{"confirm/all-dead", "confirm?action=replay&source=consumer"},
	{"confirm/all-waiting", "confirm?action=park"},
	{"progress", "progress?action=replay&source=consumer&job=elsewhere&total=1"},
}

// BenchmarkPages fills each database once, and times every page. docs/console.md has the command for the full size.
func BenchmarkPages(b *testing.B) {
	for _, kind := range []string{testdb.Postgres, testdb.MySQL} {
		b.Run(kind, func(b *testing.B) {
			db := testdb.New(b, kind)
			st := db.Store(store.Config{})
			start := time.Now()
			fill(db, *benchRecords, *benchLetters, *benchBacklog)
			b.Logf("filled in %s", time.Since(start).Round(time.Second))
			c, err := console.New(st, console.Config{Authorize: console.AlreadyAuthorized, AllowChanges: true, QueryTimeout: time.Minute})
			require.NoError(b, err)
			for _, p := range benchPages {
				b.Run(p.name, func(b *testing.B) { timePage(b, c, p) })
			}
		})
	}
}

func timePage(b *testing.B, c *console.Console, p benchPage) {
	var slowest time.Duration
	for b.Loop() {
		r, w := httptest.NewRequestWithContext(b.Context(), http.MethodGet, "/"+p.address, nil), httptest.NewRecorder()
		start := time.Now()
		c.ServeHTTP(w, r)
		slowest = max(slowest, time.Since(start))
		require.Equal(b, http.StatusOK, w.Code, w.Body)
		require.NotContains(b, w.Body.String(), "could not run")
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(b.Elapsed().Seconds()*1000/float64(b.N), "mean-ms")
	b.ReportMetric(slowest.Seconds()*1000, "slowest-ms")
}

// filler writes rows with one INSERT ... SELECT for each million. In a list of values, n is
// the row's number from 0, text(...) joins its arguments into bytes, and ago(...) is a time.
type filler struct {
	db       *testdb.DB
	postgres bool
}

func (f filler) text(parts string) string {
	if f.postgres {
		return "concat(" + parts + ")::bytea"
	}
	return "concat(" + parts + ")"
}

// id sorts as its number does, so that rows go to the end of their index.
func (f filler) id(prefix, number string) string {
	return f.text(fmt.Sprintf("'%s-', lpad(concat(%s), 9, '0')", prefix, number))
}

func (f filler) ago(millis string) string {
	if f.postgres {
		return "now() - (" + millis + ") * interval '1 millisecond'"
	}
	return "UTC_TIMESTAMP(6) - INTERVAL (" + millis + ") * 1000 MICROSECOND"
}

func (f filler) insert(table string, rows int, columns string, values ...string) {
	const chunk = 1_000_000
	for from := 0; from < rows; from += chunk {
		count := min(chunk, rows-from)
		numbers := fmt.Sprintf("generate_series(%d::bigint, %d) n", from, from+count-1)
		if !f.postgres {
			numbers = fmt.Sprintf("(SELECT %d + a.i * 1000 + b.i AS n FROM thousand a, thousand b WHERE a.i <= %d AND a.i * 1000 + b.i < %d ORDER BY n LIMIT %[3]d) numbers",
				from, count/1000, count)
		}
		f.db.MustExec(fmt.Sprintf("INSERT INTO %s (%s) SELECT %s FROM %s", table, columns, strings.Join(values, ", "), numbers))
	}
}

// fill makes a bad night: five consumers and topics, each with letters, waiting messages and a stalled outbox.
func fill(db *testdb.DB, records, letters, backlog int) {
	f, div := filler{db, db.Kind == testdb.Postgres}, "/"
	if f.postgres {
		// Building the indexes afterwards is several times faster.
		db.MustExec("ALTER TABLE idempotent_record DROP CONSTRAINT uk_biz_type_biz_id; DROP INDEX idempotent_record_created")
	} else {
		f.db, div = db.With("sql_log_bin=0"), "DIV"
		db.MustExec(`CREATE TABLE thousand (i BIGINT PRIMARY KEY)
			WITH RECURSIVE s (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM s WHERE i < 999) SELECT i FROM s`)
	}
	var (
		now             = time.Now().UnixMilli()
		consumer, topic = f.text("'consumer-', n % 5"), f.text("'topic-', n % 5")
		payload         = f.text(`'{"order":', n, ',"note":"', repeat('x', 400), '"}'`)
		cause           = f.text("CASE n % 4 WHEN 0 THEN 'out of stock: sku ' WHEN 1 THEN 'timeout after ms ' WHEN 2 THEN 'card declined: ' ELSE 'no such customer ' END, n")
		each            = max(records/5, 1)
		ofConsumer      = fmt.Sprintf("n %s %d", div, each)
		inConsumer      = fmt.Sprintf("n %% %d", each)
	)
	// Each consumer has applied 200 a second, up to now.
	f.insert("idempotent_record", records, "consumer, biz_type, biz_id, execute_time, message_id, topic, msg_partition, msg_offset, fingerprint, token, created_at",
		f.text("'consumer-', "+ofConsumer), "'order'", f.id("ORD", inConsumer), "0", f.id("m", "n"), f.text("'topic-', "+ofConsumer), "''", "n", "'0123456789abcdef'", "n + 1",
		f.ago(fmt.Sprintf("(%d - %s) * 5", each, inConsumer)))
	if f.postgres {
		db.MustExec(`SET LOCAL maintenance_work_mem = '256MB';
			ALTER TABLE idempotent_record ADD CONSTRAINT uk_biz_type_biz_id PRIMARY KEY (consumer, biz_type, biz_id, execute_time);
			CREATE INDEX idempotent_record_created ON idempotent_record (created_at)`)
	}
	f.insert("dead_letter", letters, "letter_key, consumer, biz_type, biz_id, execute_time, message_id, topic, metadata, payload, last_error, attempts, reason, created_at",
		f.id("d", "n"), consumer, "'order'", f.id("DEAD", "n"), "0", f.id("m", "n"), topic, "'{}'", payload, cause, "3", "'failed'", f.ago(fmt.Sprintf("(%d - n) * 50", letters)))
	f.insert("oncemill_history", letters, "happened_at, kind, consumer, topic, biz_type, biz_id, execute_time, actor, detail, attempts, class",
		fmt.Sprintf("%d - (%d - n) * 50", now, letters), "'failed'", consumer, topic, "'order'", f.id("DEAD", "n"), "0", "''", cause, "3", "0")
	f.insert("waiting_message", backlog, "letter_key, letter_id, consumer, biz_type, biz_id, execute_time, key_hash, place, due_at, retry_at, lease_token, "+
		"attempts, failures, last_error, topic, message_id, metadata, payload, delivery, created_at",
		f.id("w", "n"), "0", consumer, "'order'", f.id("WAIT", "n"), "0", "n", fmt.Sprint(tables.PlaceOrdinary), fmt.Sprintf("%d - 600000 + n", now), "0", "0",
		"1", "1", cause, topic, f.id("m", "n"), "'{}'", payload, "''", f.ago(fmt.Sprintf("600000 + %d - n", backlog)))
	// Of each 100 rows, 1 is parked and 20 are held.
	written := f.ago(fmt.Sprintf("600000 + %d - n", backlog))
	f.insert("outbox_message", backlog, "topic, message_id, biz_id, biz_type, msg_key, metadata, payload, state, last_error, due_at, created_at",
		topic, f.id("m", "n"), f.id("OUT", "n"), "'order'", f.id("OUT", "n"), "'{}'", payload,
		"CASE WHEN n % 100 = 0 THEN 2 WHEN n % 100 <= 20 THEN 1 ELSE 0 END", "CASE WHEN n % 100 = 0 THEN "+cause+" END", written, written)
	sent := fmt.Sprintf("%d - 600000 - %d + n", now, backlog)
	f.insert("outbox_sent", backlog, "topic, message_id, biz_id, biz_type, msg_key, metadata, payload, content, size_bytes, broker, written_at, sent_at",
		topic, f.id("m", "n"), f.id("ORD", "n "+div+" 5"), "'order'", "''", "'{}'", payload, "0", "500", "'default'", sent, sent)
	f.insert("outbox_sent_total", 1, "log, counted_to, trimmed_to, size_bytes, complete_from", "1", "0", "0", "0", "1")
	f.insert("outbox_route", 5, "topic, broker, previous, switched_at, moving_to, pause_token, paused_until", topic, "'default'", "''", "0", "''", "0", "0")
	f.insert("consumer", 5, "name, handler, topic, group_name, service, state, merged_into, intake, build, dropped_in, slowed_until, created_at, alive_at, alive_until, applied_at",
		consumer, consumer, topic, "''", "'shop'", "'active'", "''", "2", "0", "0", "0", "1", fmt.Sprint(now), fmt.Sprint(now+24*3600_000), fmt.Sprint(now))

	analyze := "ANALYZE TABLE "
	if f.postgres {
		analyze = "ANALYZE "
	}
	db.MustExec(analyze + "idempotent_record, dead_letter, oncemill_history, waiting_message, outbox_message, outbox_sent")
}
