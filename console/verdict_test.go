package console_test

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/console"
	"github.com/oncemill/oncemill/internal/tables"
	"github.com/oncemill/oncemill/internal/testkit/seed"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
	"github.com/oncemill/oncemill/store"
)

const notAllChecked = "No problem found, but not everything could be checked"

func (r reply) headline() string   { return strings.Join(r.all(`<h1>(.*?)</h1>`), "") }
func (r reply) problems() []string { return r.all(`class="what">(.*?)<`) }
func (r reply) actions() []string  { return r.all(`class="act" href="(.*?)"`) }

func ago(d time.Duration) int64 { return time.Now().Add(-d).UnixMilli() }

// register adds a consumer that has been running for a day.
func register(t *testing.T, s seed.Store, db *testdb.DB, name, topic string) {
	s.Consumer(name, tables.ConsumerActive)
	db.MustExec("UPDATE consumer SET topic = ?, created_at = ?, began_at = ? WHERE name = ?", []byte(topic), ago(24*time.Hour), ago(24*time.Hour), []byte(name))
	require.NoError(t, s.Engine.Tables().Consumers.MarkAlive(t.Context(), []string{name}, time.Hour))
}

func route(db *testdb.DB, topic, broker string) {
	db.MustExec("INSERT INTO outbox_route VALUES (?, ?, ?, 0, ?, 0, 0)", []byte(topic), []byte(broker), []byte{}, []byte{})
}

func logSent(db *testdb.DB, topic, bizID string, age time.Duration) {
	db.MustExec(`INSERT INTO outbox_sent (topic, message_id, biz_id, biz_type, msg_key, metadata, payload, content, size_bytes, broker, written_at, sent_at)
		VALUES (?, ?, ?, ?, ?, ?, ?, 0, 0, ?, ?, ?)`,
		[]byte(topic), []byte("m-"+bizID), []byte(bizID), []byte("order"), []byte{}, []byte("{}"), []byte{}, []byte("default"), ago(age), ago(age))
}

func TestVerdictOnTheOutbox(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		s := newSite(t, db, console.Config{})
		s.Pending(seed.Message{BizID: "A", Topic: "orders"})
		s.Pending(seed.Message{BizID: "timer", Topic: "orders", Due: time.Now().Add(time.Hour)})
		assert.Equal(t, "All is well", s.get("").headline())

		s.Backdate("outbox_message", "A", time.Now().Add(-8*time.Minute-10*time.Second))
		r := s.get("")
		assert.Equal(t, "No relay is sending orders", r.headline())
		assert.Contains(t, r.body, "for 8\u00a0min, since")
		assert.Contains(t, r.body, `<tr id="`+r.actions()[0][1:]+`">`)
		assert.Contains(t, r.body, "and 1 delayed")

		route(db, "orders", "kafka")
		logSent(db, "payments", "P-1", 0)
		assert.Equal(t, "No relay serves the broker of orders", s.get("").headline())
		db.MustExec("UPDATE outbox_message SET state = 1 WHERE is_delayed = 0") // as a relay gives it back
		assert.Equal(t, "No relay serves the broker of orders", s.get("").headline())
		logSent(db, "orders", "B", 0)
		assert.Equal(t, "The relay is behind on orders", s.get("").headline())

		s.Retrying(seed.Message{BizID: "C", Topic: "orders", Error: "connection refused"})
		s.Refused(seed.Message{BizID: "D", Topic: "mail"})
		db.MustExec("INSERT INTO outbox_reconciliation (topic, consumer, service, checked_at, span_from, span_to, sent, applied, missing, missing_since) "+
			"VALUES (?, ?, ?, ?, 1, 2, 500, 450, 50, ?)", []byte("payments"), []byte("ledger"), []byte("shop"), ago(0), ago(time.Hour))
		r = s.get("")
		assert.Equal(t, "Publishing to orders fails, and 2 more problems", r.headline())
		assert.Equal(t, []string{"Publishing to orders fails", "ledger is missing messages of payments", "The outbox has parked rows of mail"}, r.problems())
		assert.Equal(t, "dead?source=outbox&topic=mail", r.actions()[2])
		assert.Contains(t, r.body, "connection refused")
		assert.Contains(t, r.body, "50 missing</span> of 500")

		db.MustExec("ALTER TABLE outbox_reconciliation RENAME TO gone")
		assert.Contains(t, s.get("").problems(), "The reconciling check could not run")
	})
}

func TestVerdictOnConsumers(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		s := newSite(t, db, console.Config{})
		register(t, s.Store, db, "stock", "orders")
		assert.Equal(t, notAllChecked, s.get("").headline(), "the topic may be sent from a database that the console lacks")
		route(db, "orders", "default")
		db.MustExec("INSERT INTO outbox_sent_total VALUES (1, 0, 0, 0, 1)")
		assert.Equal(t, "All is well", s.get("").headline(), "a quiet topic")
		logSent(db, "orders", "before the consumer", 48*time.Hour)
		logSent(db, "orders", "on its way", time.Second)
		assert.Equal(t, "All is well", s.get("").headline())

		db.MustExec("UPDATE outbox_sent_total SET complete_from = ?", ago(-time.Minute))
		assert.Equal(t, notAllChecked, s.get("").headline(), "the log is off")
		db.MustExec("UPDATE outbox_sent_total SET complete_from = 1")

		for _, id := range []string{"A", "B", "C"} {
			logSent(db, "orders", id, 10*time.Minute)
		}
		r := s.get("")
		assert.Equal(t, "stock is stuck", r.headline())
		assert.Equal(t, []string{"trace?id=A"}, r.actions())
		assert.Contains(t, r.body, "running, but stuck")
		for _, step := range []struct{ set, want string }{
			{fmt.Sprint("applied_at = ", ago(0)), "stock is behind"},
			{fmt.Sprint("applied_at = 0, alive_until = 0, alive_at = ", ago(time.Hour)), "stock is not running"},
			{"dropped_in = 1", "All is well"},
			{"dropped_in = 0, alive_until = 99999999999999, slowed_until = 99999999999999", "stock fails on every message"},
			{"slowed_until = 0, keying = 1", "stock may be stuck"},
			{fmt.Sprint("applied_at = ", ago(0)), "All is well"},
			{"applied_at = 0, keying = 0", "stock is stuck"},
			{fmt.Sprint("created_at = ", ago(5*time.Minute)), "stock may be stuck"},
		} {
			db.MustExec("UPDATE consumer SET " + step.set)
			assert.Equal(t, step.want, s.get("").headline(), step.set)
		}

		s.Applied(oncemill.Key{Consumer: "stock", BizType: "order", BizID: "A"})
		s.Dead(seed.Message{Consumer: "stock", BizID: "B", Topic: "orders"})
		s.Waiting(seed.Message{Consumer: "stock", BizID: "C", Topic: "orders"}, tables.Retry{Pause: time.Hour})
		s.Backdate("waiting_message", "C", time.Now().Add(-3*time.Minute))
		r = s.get("")
		assert.Equal(t, []string{"Messages keep waiting for stock", "stock has dead letters"}, r.problems())
		assert.Equal(t, []string{"waiting?consumer=stock", "dead?consumer=stock"}, r.actions())
		assert.Equal(t, []string{"1/min"}, r.all(`"Rate">(.*?)<`))

		db.MustExec("UPDATE consumer SET alive_until = 0")
		assert.Contains(t, s.get("").problems(), "stock is not running", "with nothing sent to it")
	})
}

func TestVerdictCoversOtherDatabases(t *testing.T) {
	t.Parallel()
	db := testdb.New(t, testdb.SQLite)
	proxy, via := testenv.Proxy(t, testdb.URL(t, testdb.Postgres))
	otherDB := testdb.Open(t, via)
	other := seed.New(t, otherDB, store.Config{})
	s := newSite(t, db, console.Config{AllowChanges: true, Others: map[string]*store.Store{"billing": other.Store}})
	register(t, other, otherDB, "charge", "orders")
	other.Dead(seed.Message{Consumer: "charge", BizID: "old"})
	route(db, "orders", "default")
	db.MustExec("INSERT INTO outbox_sent_total VALUES (1, 0, 0, 0, 1)")
	logSent(db, "orders", "A", 10*time.Minute)

	r := s.get("")
	assert.Equal(t, "charge is stuck (billing), and 1 more problem", r.headline())
	assert.Contains(t, r.body, `<code>charge</code> <span class="database">in billing</span>`)
	assert.NotContains(t, r.body, `method="post"`)
	assert.NotContains(t, r.body, "dead?consumer=", "that list is of the console's own database")

	proxy.Cut()
	s.Dead(seed.Message{Consumer: "stock", BizID: "A"})
	assert.Equal(t, []string{"The database cannot be read", "stock has dead letters"}, s.get("").problems())
}

func TestLargeBacklogsAreCountedInPart(t *testing.T) {
	t.Parallel()
	db := testdb.New(t, testdb.Postgres)
	s := newSite(t, db, console.Config{})
	s.Retrying(seed.Message{BizID: "first", Topic: "orders", Error: "connection refused"})
	db.MustExec(`INSERT INTO outbox_message (topic, message_id, biz_id, biz_type, msg_key, metadata, payload, created_at)
		SELECT 'orders', '', '', '', '', '', '', now() - interval '1 hour' FROM generate_series(0, ?::int)`, tables.HealthWindow)
	db.MustExec("UPDATE outbox_message SET due_at = now() WHERE last_error IS NOT NULL") // behind all the others
	r := s.get("")
	assert.Equal(t, "Publishing to orders fails", r.headline())
	assert.Contains(t, r.body, "<b>at least 5,000</b>")
}

func TestOnlyTheAuthorizedSeeOrPause(t *testing.T) {
	t.Parallel()
	db := testdb.New(t, testdb.SQLite)
	s := newSite(t, db, console.Config{AllowChanges: true, Authorize: func(r *http.Request) (string, bool) {
		return r.Header.Get("User"), r.Header.Get("User") != ""
	}})
	register(t, s.Store, db, awkward, "orders")
	s.Dead(seed.Message{BizID: "A", Payload: "private"})
	form := url.Values{"consumer": {awkwardShown}}.Encode()
	for _, r := range []reply{s.do(http.MethodGet, "", ""), s.do(http.MethodGet, "payload?ref=d1", ""), s.post("pause", form)} {
		assert.Equal(t, http.StatusForbidden, r.status)
		assert.NotContains(t, r.body, "private")
	}
	readOnly := serve(t, s.Store, console.Config{})
	assert.Equal(t, http.StatusForbidden, readOnly.post("pause", form).status)
	assert.NotContains(t, readOnly.get("").body, `method="post"`)
	assert.Equal(t, http.StatusNotFound, s.post("pause", "consumer=nobody", "User", "ada").status)

	r := s.post("pause", form, "User", "ada")
	assert.Contains(t, r.url, "/ops/?changed=")
	assert.Contains(t, r.problems(), awkwardShown+" is paused")
	assert.Contains(t, r.body, "it was paused by ada")
	assert.NotContains(t, r.body, "<script>")
	assert.Contains(t, s.post("resume", form, "User", "ada").body, "is no longer paused")
}

func TestAnUnknownAddressHasAWayBack(t *testing.T) {
	t.Parallel()
	s := newSite(t, testdb.New(t, testdb.SQLite), console.Config{})
	assert.Equal(t, s.url+"dead?consumer=a", s.get("dead/?consumer=a").url)
	for address, back := range map[string]string{"nothing": "./", "a/b/": "../../", "a%2Fb": "./"} {
		r := s.do(http.MethodGet, address, "")
		assert.Equal(t, http.StatusNotFound, r.status)
		assert.Equal(t, []string{back}, r.all(`href="([^"]*)">Back to the overview`), address)
		assert.NotContains(t, r.body, "StripPrefix")
	}
}
