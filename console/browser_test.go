package console_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/go-rod/rod"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/adapters/kafka"
	"github.com/oncemill/oncemill/adapters/memory"
	"github.com/oncemill/oncemill/adapters/rabbitmq"
	"github.com/oncemill/oncemill/adapters/rocketmq"
	"github.com/oncemill/oncemill/internal/testkit/seed"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
	"github.com/oncemill/oncemill/middleware"
	"github.com/oncemill/oncemill/outbox"
)

// The cases share one browser and run in turn, since only its front tab takes clicks.
func TestInChromium(t *testing.T) {
	t.Parallel()
	browser := startChromium(t)
	t.Run("text", func(t *testing.T) { testTextStaysText(t, browser) })
	t.Run("discard", func(t *testing.T) { testDiscard(t, browser) })
	t.Run("letters", func(t *testing.T) { testLetters(t, browser) })
	t.Run("other site", func(t *testing.T) { testOtherSite(t, browser) })
	t.Run("trace", func(t *testing.T) { testTraceAcrossServices(t, browser) })
	t.Run("refresh", func(t *testing.T) { testRefreshSparesTheSearch(t, browser) })
	t.Run("night/postgres", func(t *testing.T) {
		testANight(t, browser, testdb.New(t, testdb.Postgres), testenv.URL(t, testenv.Kafka))
	})
	t.Run("night/mysql", func(t *testing.T) {
		testANight(t, browser, testdb.New(t, testdb.MySQL), testenv.URL(t, testenv.RabbitMQ))
	})
	for _, c := range []struct {
		name, db string
		service  testenv.Service
	}{
		{"memory", testdb.SQLite, ""},
		{"kafka", testdb.Postgres, testenv.Kafka},
		{"rabbitmq", testdb.Postgres, testenv.RabbitMQ},
		{"rocketmq", testdb.MySQL, testenv.RocketMQ},
	} {
		t.Run("replay/"+c.name, func(t *testing.T) {
			url := "memory://"
			if c.service != "" {
				url = testenv.URL(t, c.service)
			}
			testFindAndReplay(t, browser, testdb.New(t, c.db), url)
		})
	}
}

func testTextStaysText(t *testing.T, browser *rod.Browser) {
	s := newSite(t, testdb.New(t, testdb.SQLite), writable)
	const markup = "\n</pre><b id=x>bold</b>\n\t<script>document.title=1</script>"
	s.Dead(seed.Message{Consumer: awkward, BizID: awkward, Topic: awkward, Error: markup, Payload: markup + "\x1b\u202e", Metadata: message.Metadata{awkward: awkward}})
	s.Dead(seed.Message{Consumer: "stock", BizID: strings.Repeat("W", 255), Error: strings.Repeat("W", 999), Payload: awkward})
	s.Refused(seed.Message{BizID: awkward, Topic: "orders", Error: awkward})
	s.run()

	p := newTab(t, browser, s.url+"dead")
	look := func(name string) {
		assert.Empty(t, p.texts("#x, script"), name)
		assert.Equal(t, "flex", p.MustEval(`() => getComputedStyle(document.querySelector("header")).display`).Str(), "%s has its style", name)
		for _, resource := range p.MustEval(`() => performance.getEntriesByType("resource").map(r => r.name)`).Arr() {
			assert.Equal(t, s.url+"style.css", resource.Str())
		}
		for _, width := range []int{400, 1200} {
			p.MustSetViewport(width, 700, 1, false)
			assert.LessOrEqual(t, p.MustEval(`() => document.documentElement.scrollWidth`).Int(), width, name)
			p.shoot(fmt.Sprint(name, "-", width))
		}
	}
	look("dead")
	p.click("^d2$")
	assert.Contains(t, p.texts("#payload")[0], "00000000  22 3e 3c 62")
	look("binary")
	p.search(awkwardShown)
	assert.Equal(t, []string{awkwardShown}, p.texts("h1 code"))
	assert.Equal(t, []string{"dead", "parked"}, p.texts(".timeline .badge"))
	assert.Equal(t, "</pre><b id=x>bold</b> <script>document.title=1</script>", p.texts(".dead pre")[0])
	look("trace")
	p.click("Open d1")
	assert.Equal(t, []string{markup, markup + `\x1b\u202e`}, p.texts("#error, #payload"))
	assert.Equal(t, []string{awkwardShown, awkwardShown}, p.texts("#metadata code"))
	look("message")
	testdb.Await(t, "there are charts", func() bool { return strings.Contains(s.get("").body, " pending</title>") })
	p.click("Overview")
	assert.Equal(t, []string{"Throughput", "Outbox lag", "Outbox depth"}, p.texts("figure:has(svg) figcaption span"))
	look("overview")
}

func testDiscard(t *testing.T, browser *rod.Browser) {
	db := testdb.New(t, testdb.SQLite)
	s := newSite(t, db, writable)
	for i, cause := range []string{"no tea", "no tea", "no tea", "no coffee"} {
		s.Dead(seed.Message{Consumer: "stock", BizID: fmt.Sprint("A-", i+1), Topic: "orders", Error: cause})
	}
	p := newTab(t, browser, s.url+"dead")
	p.MustElement("[name=error]").MustInput("tea")
	p.click("^Filter$")
	ask := func() {
		p.MustElement("[value=d1]").MustClick()
		p.MustElement("[value=d3]").MustClick()
		p.click("Discard selected")
	}
	ask()
	p.shoot("confirm")
	p.click("Cancel")
	require.Equal(t, 4, db.Count("dead_letter"))
	ask()
	p.click("Discard 2")
	assert.Equal(t, []string{"Discarded 2 messages."}, p.texts("[role=status]"))
	assert.Equal(t, []string{"A-2"}, p.texts(".messages .id"))
	assert.Equal(t, 2, db.Count("dead_letter"))
}

func testOtherSite(t *testing.T, browser *rod.Browser) {
	db := testdb.New(t, testdb.SQLite)
	s := newSite(t, db, writable)
	s.Dead(seed.Message{BizID: "A", Topic: "orders"})
	other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprintf(w, `<!doctype html><form method=post action="%sdiscard"><input name=ref value=d1><button name=confirm value=yes>Go</button></form>`, s.url)
	}))
	t.Cleanup(other.Close)
	p := newTab(t, browser, other.URL)
	p.click("Go")
	assert.Contains(t, p.texts("[role=alert]")[0], "another site")
	assert.Equal(t, 1, db.Count("dead_letter"))
}

func testFindAndReplay(t *testing.T, browser *rod.Browser, db *testdb.DB, brokerURL string) {
	s := newSite(t, db, writable)
	var mended atomic.Bool
	startShop(t, s, brokerURL, func(msg *message.Message) error {
		id := msg.Metadata.Get(oncemill.MetadataBizID)
		if err := db.Effect(msg.Context(), id); err != nil || id != "A-2" || mended.Load() {
			return err
		}
		return errors.New("no tea in stock")
	}, "A-1", "A-2")
	settled := func(applied, dead int) func() bool {
		return func() bool {
			return db.Count("ledger") >= applied && db.Count("dead_letter") == dead && db.Count("outbox_message") == 0
		}
	}
	testdb.Await(t, "one order is applied, and one parked", settled(1, 1))

	p := newTab(t, browser, s.url)
	assert.Equal(t, []string{"1"}, p.texts(".pile-dead b"))
	p.search("A-2")
	assert.Equal(t, []string{"dead"}, p.texts(".timeline .badge"))
	p.click("Open d")
	assert.Equal(t, []string{"no tea in stock", `{"sku":"tea"}`}, p.texts("#error, #payload"))

	mended.Store(true)
	p.click("Replay")
	assert.Contains(t, p.texts("[role=status]")[0], "Replaying 1 message")
	testdb.Await(t, "the replay is applied", settled(2, 0))
	p.search("A-2")
	assert.Equal(t, []string{"applied"}, p.texts(".timeline .badge"))
	assert.Contains(t, p.texts(".facts code"), "deduct-stock")
	assert.Equal(t, testdb.Once("A-1", "A-2"), db.Ledger())
}

// startShop sends orders through an outbox, a relay and a broker to a guarded handler.
func startShop(t *testing.T, s site, brokerURL string, handle message.NoPublishHandlerFunc, orders ...string) {
	t.Helper()
	broker, err := adapters.Open(t.Context(), adapters.Config{URL: brokerURL, ConnectTimeout: time.Minute, Logger: slog.New(slog.DiscardHandler)},
		memory.Driver(), kafka.Driver(), rabbitmq.Driver(), rocketmq.Driver())
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, broker.Close()) })
	topic, group := testenv.Name("console"), testenv.Name("group")
	require.NoError(t, broker.Declare(t.Context(), topic, group))
	box, err := outbox.New(s.Store.Store, outbox.Config{})
	require.NoError(t, err)
	relay, err := outbox.NewRelay(box, broker.Publisher(), outbox.RelayConfig{Lease: 2 * time.Minute})
	require.NoError(t, err)
	guard, err := middleware.NewGuard(s.Store.Store, middleware.Config{MaxAttempts: 2})
	require.NoError(t, err)
	router, err := message.NewRouter(message.RouterConfig{}, watermill.NopLogger{})
	require.NoError(t, err)
	router.AddMiddleware(guard.Stack)
	router.AddConsumerHandler("deduct-stock", topic, broker.Subscriber(group), handle)
	for _, id := range orders {
		s.Pending(seed.Message{BizID: id, Topic: topic, Payload: `{"sku":"tea"}`})
	}
	for _, run := range []func(context.Context) error{router.Run, relay.Run} {
		ended := make(chan error, 1)
		go func() { ended <- run(t.Context()) }()
		t.Cleanup(func() { assert.NoError(t, <-ended) })
	}
}
