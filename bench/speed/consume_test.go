package main

import (
	"context"
	"sync/atomic"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/internal/testkit/services"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
)

func TestARepeatThatComesAfterItsRoundStaysOutOfTheNext(t *testing.T) {
	t.Parallel()
	testenv.URL(t, testenv.Postgres)
	testenv.URL(t, testenv.RabbitMQ)
	j := testJob(t, services.RabbitMQ)
	db, err := j.openDatabase(t.Context(), services.Postgres)
	require.NoError(t, err)
	b, err := j.openBroker(t.Context(), defaultWindow, 0)
	require.NoError(t, err)

	var repeat atomic.Value
	keepsOne := func(ctx context.Context, topic string, handle func(*message.Message) error) (func() error, error) {
		return b.consume(ctx, topic, func(msg *message.Message) error {
			repeat.Store(func() { _ = handle(msg) })
			return handle(msg)
		})
	}
	textbook := db.textbook(db.addEntry)
	c := consumption{db, b, keepsOne, func(msg *message.Message) error { return textbook(t.Context(), msg) }, textbookRecords}

	_, err = c.workOff(t.Context(), 2*workers)
	require.NoError(t, err)
	repeat.Load().(func())()
	_, err = c.workOff(t.Context(), 2*workers)
	require.NoError(t, err)
}
