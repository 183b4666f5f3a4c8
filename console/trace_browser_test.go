package console_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/go-rod/rod"
	"github.com/go-rod/rod/lib/input"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/console"
	"github.com/oncemill/oncemill/internal/ops/kept"
	"github.com/oncemill/oncemill/internal/tables"
	"github.com/oncemill/oncemill/internal/testkit/seed"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/store"
)

func testTraceAcrossServices(t *testing.T, browser *rod.Browser) {
	const id = "ORD-1001"
	db, billingDB := testdb.New(t, testdb.SQLite), testdb.New(t, testdb.SQLite)
	billing := seed.New(t, billingDB, store.Config{})
	s := newSite(t, db, console.Config{AllowChanges: true, Others: map[string]*store.Store{"billing": billing.Store}})
	causes := []string{"no tea in stock", "the warehouse is closed"}
	startShop(t, s, "memory://", func(*message.Message) error {
		return oncemill.Permanent(errors.New(causes[min(db.Count("oncemill_history"), 1)]))
	}, id)
	testdb.Await(t, "it is sent and parked", func() bool { return db.Count("oncemill_history") == 1 && db.Count("outbox_sent") == 1 })
	shop, _, err := s.Engine.Tables().Consumers.Find(t.Context(), nil, "deduct-stock")
	require.NoError(t, err)
	require.NoError(t, billing.Engine.Tables().Consumers.Add(t.Context(), tables.Consumer{Name: "send-invoice", Topic: shop.Topic}))
	billing.Applied(oncemill.Key{Consumer: "charge-card", BizType: "order", BizID: id})

	p := newTab(t, browser, s.url+"trace?id=ord-1001")
	press := func(text string) {
		for presses := 0; !p.MustEval(`s => document.activeElement.matches("a, button") && document.activeElement.textContent == s`, text).Bool(); presses++ {
			require.Less(t, presses, 30, "the keyboard reaches %s", text)
			p.Keyboard.MustType(input.Tab)
		}
		p.loading(func() { p.Keyboard.MustType(input.Enter) })
	}
	look := func(name string) {
		for _, width := range []int{390, 1100} {
			p.MustSetViewport(width, 1000, 1, false)
			assert.LessOrEqual(t, p.MustEval(`() => document.documentElement.scrollWidth`).Int(), width, name)
			p.shoot(fmt.Sprint(name, "-", width))
		}
	}
	assert.Contains(t, p.texts(".absent li")[0], "It has not been sent from this service since")
	look("absent")
	press(id)
	press("Replay")
	testdb.Await(t, "the replay fails", func() bool { return db.Count("oncemill_history") == 3 })
	p.visit(s.url + "trace?id=" + id)
	assert.Equal(t, causes, p.texts(".timeline pre"), "each attempt has its own error")
	assert.True(t, slices.IsSorted(p.texts(".timeline time")))
	assert.Equal(t, []string{"sent", "dead", "applied", "not seen yet"}, p.texts(".journeys .outcome"))
	look("across")

	require.NoError(t, kept.Of(s.Engine).Do(store.WithActor(t.Context(), "ann"), kept.Discard, tables.Ref{Source: tables.FromConsumer, ID: 1}))
	billing.Dead(seed.Message{Consumer: "refund", BizID: id, Topic: shop.Topic, Error: "declined"})
	page := s.get("trace?id=" + id)
	assert.Contains(t, page.body, "discarded</span> by ann")
	assert.Empty(t, page.refs(), "d1 of another database is not this console's d1")
	assert.NotContains(t, page.body, `name="ref"`)

	require.NoError(t, billingDB.Close())
	p.visit(s.url + "trace?id=" + id)
	assert.Contains(t, strings.Join(p.texts("[role=alert]"), ""), "leaves out billing")
	assert.Equal(t, []string{"sent", "discarded"}, p.texts(".journeys .outcome"))
}
