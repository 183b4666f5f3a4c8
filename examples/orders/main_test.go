package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
)

func orders(ctx context.Context, args ...string) (string, error) {
	var out strings.Builder
	err := run(ctx, args, &out, io.Discard)
	return strings.Join(strings.Fields(out.String()), " "), err
}

func file(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "orders.jsonl")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// lines holds 203 distinct orders, some of them twice and some nearly alike.
func lines() string {
	text := `{"bizId": "a", "sku": "tea", "qty": 1}
{"bizId": "A", "sku": "Tea", "qty": 1}
{"bizId": "a ", "sku": "'); DROP TABLE stock; --", "qty": 1}
{"bizId": "7", "sku": "tea", "qty": 2}
`
	for i := range 260 {
		text += fmt.Sprintf(`{"bizId": %d, "sku": "tea", "qty": 2}`+"\n", i%200)
	}
	return text
}

func TestItNeedsNoServer(t *testing.T) {
	t.Setenv("ONCEMILL_BROKER_URL", "")
	t.Setenv("ONCEMILL_DATABASE_URL", "")
	out, err := orders(t.Context(), "-n", "100")
	require.NoError(t, err)
	require.Contains(t, out, "submissions 120 applied 100 duplicates skipped 20")
	require.NotContains(t, out, "retried 0")
}

func TestEveryBrokerGivesAnExactLedger(t *testing.T) {
	for _, c := range []struct {
		broker testenv.Service
		db     string
	}{
		{testenv.RabbitMQ, testdb.SQLite}, {testenv.RabbitMQ, testdb.Postgres}, {testenv.RabbitMQ, testdb.MySQL},
		{testenv.Kafka, testdb.MySQL}, {testenv.RocketMQ, testdb.Postgres}, {testenv.Postgres, testdb.MySQL},
	} {
		t.Run(fmt.Sprint(c.broker, " to ", c.db), func(t *testing.T) {
			t.Parallel()
			broker, db := testenv.URL(t, c.broker), testdb.Open(t, testdb.URL(t, c.db))
			if c.broker == testenv.Postgres {
				broker = testdb.URL(t, testdb.Postgres)
			}
			out, err := orders(t.Context(), "-broker", broker, "-db", db.URL, "-topic", testenv.Name("orders"), "-orders", file(t, lines()))
			require.NoError(t, err)
			require.Contains(t, out, "submissions 264 applied 203")
			require.Equal(t, 203, db.Count("stock_ledger"))
			require.Equal(t, 203, db.Count("(SELECT DISTINCT biz_id FROM stock_ledger) AS ids"))
			require.Equal(t, 1, db.Count("stock WHERE sku = 'tea' AND qty = ?", openingStock-401))
		})
	}
}

func TestTheRolesRunApart(t *testing.T) {
	db := testdb.Open(t, testdb.URL(t, testdb.Postgres))
	flags := []string{"-broker", testenv.URL(t, testenv.RabbitMQ), "-db", db.URL, "-topic", testenv.Name("orders"), "-n", "50"}
	_, err := orders(t.Context(), append([]string{"produce"}, flags...)...)
	require.NoError(t, err)
	for _, step := range []struct {
		role string
		done func() bool
	}{
		{"relay", func() bool { return db.Count("outbox_message") == 0 }},
		{"consume", func() bool { return db.Count("stock_ledger") == 50 }},
	} {
		ctx, stop := context.WithCancel(t.Context())
		ended := make(chan error)
		go func() {
			_, err := orders(ctx, append(flags, step.role)...)
			ended <- err
		}()
		testdb.Await(t, step.role+" is done", step.done)
		stop()
		require.NoError(t, <-ended)
	}
}

func TestTheAuditCanFail(t *testing.T) {
	for tamper, verdict := range map[string]string{
		"INSERT INTO stock_ledger VALUES ('A-1', 'tea', 1)": "1 doubled",
		"DELETE FROM stock_ledger WHERE biz_id = 'A-1'":     "1 lost",
		"UPDATE stock SET qty = 0 WHERE sku = 'tea'":        "1 products with wrong stock",
	} {
		db := testdb.Open(t, testdb.URL(t, testdb.SQLite))
		opts := options{broker: "memory://", db: db.URL, topic: "orders"}
		_, err := orders(t.Context(), "-broker", opts.broker, "-db", opts.db, "-n", "5")
		require.NoError(t, err)
		db.MustExec(tamper)
		s, err := openShop(t.Context(), opts, nil)
		require.NoError(t, err)
		a, err := s.audit(t.Context())
		s.close()
		require.NoError(t, err)
		require.ErrorContains(t, a.report(io.Discard, 0, s.counts, 0), verdict)
	}
}

func TestABadLineStopsTheRunBeforeAnythingIsWritten(t *testing.T) {
	for line, cause := range map[string]string{
		`{"bizId": "B", "sku": "tea", "qty": 1`:                      "not one JSON object",
		`{"sku": "tea", "qty": 1}`:                                   "bizId is missing",
		`{"bizId": 1.5, "sku": "tea", "qty": 1}`:                     "plain integer",
		`{"bizId": "B", "qty": 1}`:                                   "sku must",
		`{"bizId": "B", "sku": "tea", "qty": 1.5}`:                   "qty must",
		`{"bizId": "B", "sku": "tea", "qty": "1.000"}`:               "qty must",
		`{"bizId": "B", "sku": "tea", "qty": "1,000"}`:               "qty must",
		`{"bizId": "B", "sku": "tea", "qty": 1.0000000000000000001}`: "qty must",
		`{"bizId": "B", "sku": "tea", "qty": 0}`:                     "qty must",
		"{\"bizId\": \"\xe9\", \"sku\": \"tea\"}":                    "UTF-8",
		`{"bizId": "` + strings.Repeat("x", 1000001):                 "over 1000000 bytes",
	} {
		path := filepath.Join(t.TempDir(), "shop.db")
		_, err := orders(t.Context(), "-db", "sqlite:"+path, "-orders", file(t, `{"bizId": "A", "sku": "tea", "qty": 1}`+"\r\n\r\n"+line))
		require.ErrorContains(t, err, "line 3: ")
		require.ErrorContains(t, err, cause)
		require.NoFileExists(t, path)
	}
}

func TestOrdersAreReadAsDataToolsExportThem(t *testing.T) {
	for _, qty := range []string{`2`, `2.0`, `2.000`, `"2"`, `"2.0"`, `" 2 "`} {
		line := `{"bizId": "é", "sku": "tea", "qty": ` + qty + "}\r\n"
		utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(line)
		require.NoError(t, err)
		for _, text := range []string{line, "\ufeff" + line, utf16} {
			got, err := readOrders(strings.NewReader(text))
			require.NoError(t, err, qty)
			require.Equal(t, []order{{"é", "tea", 2}}, got)
		}
	}
}

func TestARepeatWithOtherContentIsKept(t *testing.T) {
	out, err := orders(t.Context(), "-broker", "memory://", "-db", "sqlite:"+filepath.Join(t.TempDir(), "shop.db"), "-orders",
		file(t, `{"bizId": "A", "sku": "tea", "qty": 1}`+"\n"+`{"bizId": "A", "sku": "tea", "qty": 5}`))
	require.NoError(t, err)
	require.Contains(t, out, "applied 1 duplicates skipped 0 repeats with other content kept 1")
	require.Contains(t, out, "parked 1")
}

func TestAnEmptyBrokerFlagIsNotMemory(t *testing.T) {
	t.Setenv("ONCEMILL_BROKER_URL", "")
	_, err := orders(t.Context(), "-broker", "", "-n", "1")
	require.ErrorContains(t, err, "-broker is empty")
}

func TestAnEmptyFileIsNoSuccess(t *testing.T) {
	_, err := orders(t.Context(), "-orders", file(t, "\n"))
	require.ErrorContains(t, err, "holds no orders")
}
