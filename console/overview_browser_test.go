package console_test

import (
	"context"
	"fmt"
	"log/slog"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/go-rod/rod"
	"github.com/go-rod/rod/lib/input"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/adapters/kafka"
	"github.com/oncemill/oncemill/adapters/rabbitmq"
	"github.com/oncemill/oncemill/console"
	"github.com/oncemill/oncemill/internal/testkit/seed"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
	"github.com/oncemill/oncemill/middleware"
	"github.com/oncemill/oncemill/outbox"
)

// testANight has no relay at first, then a handler that hangs, and then nothing wrong.
func testANight(t *testing.T, browser *rod.Browser, db *testdb.DB, brokerURL string) {
	s := newSite(t, db, console.Config{AllowChanges: true, MaxLag: 200 * time.Millisecond})
	broker, err := adapters.Open(t.Context(), adapters.Config{URL: brokerURL, ConnectTimeout: time.Minute, Logger: slog.New(slog.DiscardHandler)},
		kafka.Driver(), rabbitmq.Driver())
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, broker.Close()) })
	topic, group := testenv.Name("orders"), testenv.Name("group")
	require.NoError(t, broker.Declare(t.Context(), topic, group))
	start := func(run func(context.Context) error) {
		ended := make(chan error, 1)
		go func() { ended <- run(t.Context()) }()
		t.Cleanup(func() { assert.NoError(t, <-ended) })
	}

	guard, err := middleware.NewGuard(s.Store.Store, middleware.Config{})
	require.NoError(t, err)
	router, err := message.NewRouter(message.RouterConfig{}, watermill.NopLogger{})
	require.NoError(t, err)
	guard.Install(router)
	mended, mend := context.WithCancel(t.Context())
	defer mend()
	router.AddConsumerHandler("deduct-stock", topic, broker.Subscriber(group), func(*message.Message) error {
		<-mended.Done()
		return nil
	})
	start(router.Run)
	testdb.Await(t, "the consumer has registered", func() bool { return db.Count("consumer") == 1 })
	for i := range 3 {
		s.Pending(seed.Message{BizID: fmt.Sprint("ORD-", i), Topic: topic})
	}

	p := newTab(t, browser, "about:blank")
	p.MustSetViewport(390, 700, 1, false)
	see := func(headline string) {
		testdb.Await(t, headline, func() bool { return s.get("").headline() == headline })
		p.visit(s.url)
		assert.Equal(t, []string{headline}, p.texts("h1"))
		assert.LessOrEqual(t, p.MustEval(`() => document.documentElement.scrollWidth`).Int(), 390)
	}
	see("No relay is sending " + topic)

	box, err := outbox.New(s.Store.Store, outbox.Config{})
	require.NoError(t, err)
	relay, err := outbox.NewRelay(box, broker.Publisher(), outbox.RelayConfig{Lease: 2 * time.Minute})
	require.NoError(t, err)
	start(relay.Run)
	see("deduct-stock is stuck")
	p.shoot("stuck")
	mend()
	see("All is well")

	for presses := 0; p.MustEval(`() => document.activeElement.ariaLabel`).Str() != "Pause deduct-stock"; presses++ {
		require.Less(t, presses, 20, "the keyboard reaches the button")
		p.Keyboard.MustType(input.Tab)
	}
	p.loading(func() { p.Keyboard.MustType(input.Enter) })
	p.loading(func() { p.MustEval(`() => location.reload()`) })
	assert.Equal(t, []string{"deduct-stock is paused"}, p.texts("h1"))
	p.click("^Resume$")
	assert.Equal(t, []string{"All is well"}, p.texts("h1"))
	assert.Equal(t, 2, db.Count("oncemill_history"), "the reload repeated nothing")
}

func testRefreshSparesTheSearch(t *testing.T, browser *rod.Browser) {
	s := newSite(t, testdb.New(t, testdb.SQLite), console.Config{})
	assert.Empty(t, s.get("?live").header.Get("Refresh"))
	assert.Equal(t, "10", s.get("?frame").header.Get("Refresh"))

	p := newTab(t, browser, s.url)
	p.click("^Refresh every")
	p.MustElement("[role=search] input").MustInput("ORD-1")
	s.Dead(seed.Message{Consumer: "stock", BizID: "A"})
	// This is what the Refresh header does, without the wait.
	headline := p.MustEval(`() => new Promise(resolve => {
		const frame = document.querySelector("iframe")
		frame.onload = () => resolve(frame.contentDocument.querySelector("h1").textContent)
		frame.contentWindow.location.reload()
	})`)
	assert.Equal(t, "stock has dead letters", headline.Str())
	assert.Equal(t, "ORD-1", p.MustEval(`() => document.activeElement.value`).Str())
	p.shoot("live")
	p.loading(func() { p.MustEval(`() => frames[0].document.querySelector(".act").click()`) })
	assert.Equal(t, s.url+"dead?consumer=stock", p.MustInfo().URL, "a link leaves the frame")
}
