package console_test

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/go-rod/rod"
	"github.com/go-rod/rod/lib/input"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/adapters/kafka"
	"github.com/oncemill/oncemill/adapters/rabbitmq"
	"github.com/oncemill/oncemill/console"
	"github.com/oncemill/oncemill/internal/tables"
	"github.com/oncemill/oncemill/internal/testkit/seed"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
	"github.com/oncemill/oncemill/middleware"
)

func testLetters(t *testing.T, browser *rod.Browser) {
	p := newTab(t, browser, "about:blank")
	for name, test := range map[string]func(*testing.T, tab, site){
		"ticks after Back": testTicksAfterBack, "page two": testPageTwo, "pasted error": testPastedError, "one fails": testOneFails,
		"narrow": testNarrow, "no resubmission": testNoResubmission, "nothing ticked": testNothingTicked,
	} {
		t.Run(name, func(t *testing.T) { test(t, p.in(t), newSite(t, testdb.New(t, testdb.SQLite), writable)) })
	}
	for kind, broker := range map[string]testenv.Service{testdb.Postgres: testenv.Kafka, testdb.MySQL: testenv.RabbitMQ} {
		t.Run("night/"+kind, func(t *testing.T) { testANightOnCall(t, p.in(t), testdb.New(t, kind), testenv.URL(t, broker)) })
	}
}

// in lends the tab to a subtest.
func (p tab) in(t *testing.T) tab {
	p = tab{p.Timeout(time.Minute).WithPanic(func(v any) { t.Fatal(v) }), t}
	p.MustSetViewport(1200, 700, 1, false)
	return p
}

func (p tab) text() string { return p.MustEval(`() => document.querySelector("main").innerText`).Str() }

// back waits for the address, since a page that comes from the browser's cache has no load event.
func (p tab) back(to string) {
	p.MustEval(`() => history.back()`)
	testdb.Await(p.t, "the browser is back", func() bool {
		at, err := p.Eval(`() => document.readyState == "complete" ? location.href : ""`)
		return err == nil && (strings.Contains(at.Value.Str(), to) || strings.HasPrefix(at.Value.Str(), "chrome-error"))
	})
}

// await waits for a page that refreshes itself to say something.
func (p tab) await(text string) {
	testdb.Await(p.t, "the page says "+text, func() bool {
		main, err := p.Eval(`() => document.querySelector("main").innerText`)
		return err == nil && strings.Contains(main.Value.Str(), text)
	})
}

// look takes a screenshot at both widths, and sees that nothing needs scrolling sideways.
func (p tab) look(name string) {
	for _, width := range []int{390, 1200} {
		p.MustSetViewport(width, 844, 1, false)
		assert.LessOrEqual(p.t, p.MustEval(`() => document.documentElement.scrollWidth`).Int(), width, name)
		p.shoot(fmt.Sprint(name, "-", width))
	}
}

func parkSome(s site, n int, cause string) {
	for i := range n {
		s.Dead(seed.Message{Consumer: "deduct-stock", BizID: fmt.Sprint(cause, "-", i), Topic: "orders", Error: cause})
	}
}

func testTicksAfterBack(t *testing.T, p tab, s site) {
	parkSome(s, 3, "timeout")
	p.visit(s.url + "dead?source=consumer")
	p.MustElement("[value=d3]").MustClick()
	p.click("Replay selected")
	parkSome(s, 2, "new")
	p.back("dead?source=consumer")
	assert.Subset(t, []string{"", "d3"}, []string{p.MustEval(`() => [...document.querySelectorAll("[name=ref]:checked")].map(e => e.value).join()`).Str()})
}

func testPageTwo(t *testing.T, p tab, s site) {
	parkSome(s, 70, "timeout")
	parkSome(s, 1, "other")
	p.visit(s.url + "dead?error=timeout")
	assert.Contains(t, p.text(), "70 messages match")
	p.click("Older")
	p.MustEval(`() => document.querySelectorAll("[name=ref]").forEach(e => e.click())`)
	p.click("Discard selected")
	p.click("^Discard 20$")
	p.loading(func() { p.MustEval(`() => location.reload()`) })
	require.Contains(t, p.text(), "50 messages match")
	assert.Len(t, p.texts("[name=ref]"), 50)
	p.click("^Replay 50…")
	p.click("^Replay 50$")
	p.await("50 handed back")
}

func testPastedError(t *testing.T, p tab, s site) {
	parkSome(s, 1, "timeout")
	for _, cause := range []string{"first line\nsecond line", "two  spaces", `"tea"`, "long\x1b" + strings.Repeat(" tail", 50)} {
		ref := s.Dead(seed.Message{Consumer: "stock", BizID: cause[:4], Topic: "orders", Error: cause})
		p.visit(s.url + "dead")
		copied := p.MustEval(`start => [...document.querySelectorAll("form code")].map(e => e.innerText).findLast(s => s.startsWith(start))`, cause[:4]).Str()
		p.MustElement("[name=error]").MustInput(copied)
		p.click("^Filter$")
		assert.Equal(t, []string{ref.String()}, p.texts("a[href^=message]"), cause)
	}
}

func testOneFails(t *testing.T, p tab, s site) {
	s.Dead(seed.Message{Consumer: "stock", BizID: "no topic"})
	parkSome(s, 2, "timeout")
	p.visit(s.url + "dead")
	p.MustEval(`() => document.querySelectorAll("[name=ref]").forEach(e => e.click())`)
	p.click("Replay selected")
	assert.Regexp(t, `(?s)1 of 3 failed.*2 handed back.*d1\s+the dead letter has no usable topic`, p.text())
	p.look("failed")
}

func testNarrow(t *testing.T, p tab, s site) {
	parkSome(s, 1, "timeout")
	p.MustSetViewport(390, 844, 1, false)
	hidden := func() string {
		return p.MustEval(`() => ["deduct-stock", "timeout"].filter(text => ![...document.querySelectorAll("code")].some(e => {
			const box = e.getBoundingClientRect()
			return e.textContent == text && box.width > 0 && box.right <= innerWidth && box.bottom <= innerHeight
		})).join()`).Str()
	}
	p.visit(s.url + "dead")
	assert.Empty(t, hidden())
	p.MustElement("[value=d1]").MustClick()
	p.click("Discard selected")
	assert.Empty(t, hidden())
}

func testNoResubmission(t *testing.T, p tab, s site) {
	parkSome(s, 2, "timeout")
	p.visit(s.url + "dead")
	p.MustElement("[value=d1]").MustFocus()
	p.Keyboard.MustType(input.Space)
	for range 12 {
		if p.MustEval(`() => document.activeElement.textContent`).Str() == "Discard selected…" {
			break
		}
		p.Keyboard.MustType(input.Tab)
	}
	p.loading(func() { p.Keyboard.MustType(input.Enter) })
	asked := p.MustInfo().URL
	p.click("^Discard 1$")
	p.back(asked)
	require.Equal(t, asked, p.MustEval(`() => location.href`).Str(), "the browser asks whether to send the form again")
	p.loading(func() { p.MustEval(`() => location.reload()`) })
	assert.Equal(t, []string{"Nothing to change"}, p.texts("main h1"))
}

func testNothingTicked(t *testing.T, p tab, s site) {
	parkSome(s, 1, "timeout")
	p.visit(s.url + "dead?error=timeout")
	p.click("Replay selected")
	assert.Contains(t, p.text(), "No message was ticked")
	assert.Equal(t, []string{"d1"}, p.texts("a[href^=message]"))
}

// testANightOnCall has a real guard park the letters, and take their replays.
func testANightOnCall(t *testing.T, p tab, db *testdb.DB, brokerURL string) {
	s := newSite(t, db, console.Config{AllowChanges: true, Authorize: func(*http.Request) (string, bool) { return "ann", true }})
	var mended atomic.Bool
	send, start := newConsumer(t, s, brokerURL, func(msg *message.Message) error {
		id := msg.Metadata.Get(oncemill.MetadataBizID)
		if strings.HasPrefix(id, "ORD") && !mended.Load() {
			return oncemill.Permanent(fmt.Errorf("reserve %s: dial tcp 10.0.3.%s:5432: connect: connection refused", id, id[4:]))
		} else if id == "ORD-0" {
			return oncemill.Permanent(fmt.Errorf("reserve %s: no warehouse stocks %q", id, "tea"))
		}
		return db.Effect(msg.Context(), id+" "+string(msg.Payload))
	})
	stop := start()
	want := testdb.Once("PAY-1 paid", "PAY-1 refunded")
	send("PAY-1", "paid")
	testdb.Await(t, "the payment is applied", func() bool { return db.Count("ledger") == 1 })
	send("PAY-1", "refunded")
	testdb.Await(t, "the refund is kept", func() bool { return db.Count("dead_letter") == 1 })
	for i := range 12 {
		if send(fmt.Sprint("ORD-", i), "tea"); i > 0 {
			want[fmt.Sprint("ORD-", i, " tea")] = 1
		}
	}
	testdb.Await(t, "the orders are parked", func() bool { return db.Count("dead_letter") == 13 })
	for i, to := range []string{"ann", "bob", "cy"} {
		m := seed.Message{Consumer: "send-receipt", BizID: fmt.Sprint("R-", i), Topic: "receipts", Error: "smtp: 550 mailbox " + to + "@example.com is unavailable"}
		s.Dead(m)
		m.BizID += "w"
		s.Waiting(m, tables.Retry{Pause: time.Hour, Attempts: 4})
	}
	s.Refused(seed.Message{BizID: "INV-7", Topic: "invoices", Error: "the message has 2097152 bytes, and the broker takes 1048576"})

	p.visit(s.url + "waiting")
	p.look("waiting")
	p.click("Dead letters")
	assert.Equal(t, []string{"12", "3", "1", "1"}, p.texts(".size"))
	p.look("groups")
	mended.Store(true)
	p.click("^Replay 12…")
	p.look("confirm")
	p.click("^Replay 12$")
	p.await("11 no longer parked")
	p.await("1 still parked")
	p.visit(p.MustInfo().URL + "&still")
	p.look("progress")

	p.visit(s.url + "dead?bizId=ORD-0")
	p.click(`^d\d+$`)
	assert.Regexp(t, `^\d{4}-.* parked.*refused\|\d{4}-.* replayed.* by ann\|\d{4}-.* parked.*no warehouse`, strings.Join(p.texts("#history li"), "|"))
	p.look("attempts")

	// While the consumer is down, the mismatch is applied twice, replayed, and sent again.
	stop()
	p.visit(s.url + "message?ref=d1")
	assert.Contains(t, p.text(), "The consumer applied message PAY-1/paid under this key at 2")
	p.look("mismatch")
	p.click("^Apply as new")
	p.click("^Apply 1 as new$")
	s.post("apply", "ref=d1&confirm=yes")
	s.post("replay", "ref=d1")
	start()
	testdb.Await(t, "the refund is applied", func() bool { return db.Ledger()["PAY-1 refunded"] > 0 })
	send("PAY-1", "paid")
	send("PAY-1", "refunded")
	refunds := func() int { return db.Count("dead_letter WHERE biz_id = ?", []byte("PAY-1")) }
	testdb.Await(t, "the repeat is kept", func() bool { return refunds() == 1 })
	p.visit(s.url + "dead?bizId=PAY-1")
	p.click(`^d\d+$`)
	assert.Contains(t, p.text(), "This content was applied too")
	assert.Contains(t, p.text(), "applied as new (d1) by ann")
	s.post("apply", "confirm=yes&ref="+p.MustElement("[name=ref]").MustProperty("value").Str())
	testdb.Await(t, "the repeat is skipped", func() bool { return refunds() == 0 })
	assert.Equal(t, want, db.Ledger())
}

// newConsumer returns a way to publish to a guarded handler, and one to start it.
func newConsumer(t *testing.T, s site, brokerURL string, handle message.NoPublishHandlerFunc) (send func(id, payload string), start func() (stop func())) {
	t.Helper()
	broker, err := adapters.Open(t.Context(), adapters.Config{URL: brokerURL, ConnectTimeout: time.Minute, Logger: slog.New(slog.DiscardHandler)},
		kafka.Driver(), rabbitmq.Driver())
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, broker.Close()) })
	topic, group := testenv.Name("orders"), testenv.Name("group")
	require.NoError(t, broker.Declare(t.Context(), topic, group))
	send = func(id, payload string) {
		msg := message.NewMessage(id+"/"+payload, []byte(payload))
		msg.Metadata = message.Metadata{oncemill.MetadataBizID: id, oncemill.MetadataKey: id}
		require.NoError(t, broker.Publisher().Publish(topic, msg))
	}
	return send, func() func() {
		guard, err := middleware.NewGuard(s.Store.Store, middleware.Config{})
		require.NoError(t, err)
		router, err := message.NewRouter(message.RouterConfig{}, watermill.NopLogger{})
		require.NoError(t, err)
		guard.Install(router)
		router.AddConsumerHandler("deduct-stock", topic, broker.Subscriber(group), handle)
		ctx, cancel := context.WithCancel(t.Context())
		ended := make(chan struct{})
		go func() {
			defer close(ended)
			assert.NoError(t, router.Run(ctx))
		}()
		stop := func() { cancel(); <-ended }
		t.Cleanup(stop)
		return stop
	}
}
