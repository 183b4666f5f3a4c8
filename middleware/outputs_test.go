package middleware_test

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/components/delay"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/middleware"
	"github.com/oncemill/oncemill/store"
)

// outputOf returns what the relay sends once a handler, on a database of its own, has published to topic.
func outputOf(t *testing.T, input *message.Message, output func(*message.Message) *message.Message) *message.Message {
	t.Helper()
	r := newRig(t, testdb.New(t, testdb.SQLite), middleware.Config{})
	r.serve(func(msg *message.Message) error {
		out := output(msg)
		out.SetContext(msg.Context())
		return r.box.Publish(topic, out)
	}).mustAck(t, input)
	r.MustExec("UPDATE outbox_message SET due_at = created_at WHERE due_at > created_at")
	sent := r.relayed(1)
	return <-sent
}

func TestTwoServicesWithOneHandlerNameGiveTheirOutputsDifferentIDs(t *testing.T) {
	notice := func(*message.Message) *message.Message { return message.NewMessage("", nil) }
	first, second := outputOf(t, order("A"), notice), outputOf(t, order("A"), notice)
	require.NotEqual(t, id(first), id(second))
}

func TestATaskThatPutsItselfOffIsANewTask(t *testing.T) {
	task := order("A")
	task.Metadata.Set(oncemill.MetadataExecuteTime, "1000")
	later := time.Now().Add(time.Hour).Truncate(time.Second)
	again := outputOf(t, task, func(msg *message.Message) *message.Message {
		msg = msg.Copy()
		delay.Message(msg, delay.Until(later))
		return msg
	})
	require.Equal(t, strconv.FormatInt(later.UnixMilli(), 10), again.Metadata[oncemill.MetadataExecuteTime])
}

// Watermill's header has whole seconds, so both runs may fall in one.
func TestATaskThatPutsItselfOffWithinItsSecondIsANewTask(t *testing.T) {
	second := time.Now().Truncate(time.Second)
	task := order("A")
	task.Metadata.Set(oncemill.MetadataExecuteTime, strconv.FormatInt(second.UnixMilli(), 10))
	again := outputOf(t, task, func(msg *message.Message) *message.Message {
		msg = msg.Copy()
		delay.Message(msg, delay.Until(second.Add(900*time.Millisecond)))
		return msg
	})
	require.NotEqual(t, task.Metadata[oncemill.MetadataExecuteTime], again.Metadata[oncemill.MetadataExecuteTime])
}

// A copy that waited again would be overtaken within its key.
func TestADelayIsServedOnce(t *testing.T) {
	task := outputOf(t, order("A"), func(*message.Message) *message.Message {
		msg := order("B")
		delay.Message(msg, delay.For(time.Hour))
		return msg
	})
	require.NotContains(t, task.Metadata, delay.DelayedForKey)
	require.NotContains(t, task.Metadata, delay.DelayedUntilKey)
	forwarded := outputOf(t, task, (*message.Message).Copy)
	require.Equal(t, task.Metadata, forwarded.Metadata)
}

func TestATaskPutsItselfOffThroughAnyPublisher(t *testing.T) {
	r := newRig(t, testdb.New(t, testdb.SQLite), middleware.Config{})
	first := firstTime()
	f := r.serve(func(msg *message.Message) error {
		if !first("A") {
			return r.effect(msg)
		}
		again := msg.Copy() // with no context
		delay.Message(again, delay.For(time.Millisecond))
		return r.box.Publisher(must(store.Tx(msg.Context()))).Publish(topic, again)
	})
	task := order("A")
	task.Metadata.Set(oncemill.MetadataExecuteTime, "1000")
	f.mustAck(t, task)
	sent := r.relayed(1)
	f.mustAck(t, <-sent)
	require.Equal(t, testdb.Once("A"), r.Ledger())
}

func TestANewMessageKeepsAnExecuteTimeThatEqualsTheTasks(t *testing.T) {
	task := order("A")
	task.Metadata.Set(oncemill.MetadataExecuteTime, "1000")
	next := outputOf(t, task, func(*message.Message) *message.Message {
		msg := order("close-the-day")
		msg.Metadata.Set(oncemill.MetadataExecuteTime, "1000")
		delay.Message(msg, delay.For(time.Hour))
		return msg
	})
	require.Equal(t, "1000", next.Metadata[oncemill.MetadataExecuteTime])
}

func TestATaskPutsItselfOffUnderOnce(t *testing.T) {
	r := newRig(t, testdb.New(t, testdb.SQLite), middleware.Config{})
	must(r.store.Once(t.Context(), oncemill.Key{Consumer: "poll", BizID: "A", ExecuteTime: 1000}, func(ctx context.Context) error {
		again := order("A")
		again.Metadata.Set(oncemill.MetadataExecuteTime, "1000")
		again.SetContext(ctx)
		delay.Message(again, delay.For(time.Millisecond))
		return r.box.Publish(topic, again)
	}))
	sent := r.relayed(1)
	require.NotEqual(t, "1000", (<-sent).Metadata[oncemill.MetadataExecuteTime])
}
