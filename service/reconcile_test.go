package service_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/internal/testkit/adaptertest"
	"github.com/oncemill/oncemill/reconcile"
	"github.com/oncemill/oncemill/service"
)

func TestAServiceSendsAgainWhatItsBrokerLost(t *testing.T) {
	t.Parallel()
	broker := inMemory(t)
	cfg := service.Config{Broker: broker}
	r := open(t, nil, cfg)
	service.Handle(r.Service, "sell", "orders", r.sell)
	r.run()()

	// Another member of the handler's group takes the message, and drops it.
	thief := broker.Subscriber("shop_sell")
	stolen, err := thief.Subscribe(t.Context(), "orders")
	require.NoError(t, err)
	producer := open(t, r.db, cfg)
	stop := producer.run()
	producer.emit("orders", "A-1", order{"tea"})
	adaptertest.Receive(t, stolen)
	stop()
	require.NoError(t, thief.Close())

	cfg.Reconcile = &reconcile.Config{Resend: true, Grace: time.Millisecond, Interval: time.Second}
	r = open(t, r.db, cfg)
	service.Handle(r.Service, "sell", "orders", r.sell)
	r.run()
	r.awaitLedger("tea")

	cfg.Reconcile = &reconcile.Config{Since: -time.Hour}
	require.ErrorContains(t, open(t, nil, cfg).Run(t.Context()), "negative")
}
