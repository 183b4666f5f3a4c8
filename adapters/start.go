package adapters

import (
	"context"
	"fmt"
	"time"

	"github.com/oncemill/oncemill/internal/broker/driver"
)

// Start says where a new consumer group begins. The zero value is [FromOldest].
// Starts can be compared with ==.
type Start struct {
	skips bool
	// since is in UTC. It is zero for the topic's end.
	since time.Time
}

// FromOldest begins at the oldest message that the broker has.
func FromOldest() Start { return Start{} }

// FromNow begins at the end of the topic, as the broker has it when the group is
// first declared. No clock plays a part.
func FromNow() Start { return Start{skips: true} }

// FromTime begins at the first message whose time is t or later. If the topic has
// none, as when t is in the future, it is [FromNow]. The zero time is [FromOldest].
// A few older messages may be delivered too.
func FromTime(t time.Time) Start {
	// Brokers cannot express times outside this range, and Kafka gives negative ones other meanings.
	switch t = t.UTC(); {
	case t.Unix() <= 0:
		return FromOldest()
	case t.Year() > 9999:
		return FromNow()
	}
	return Start{skips: true, since: t}
}

// DeclareFrom is [Broker.Declare] for one group. If the group is new on the topic,
// it also stores at the broker where the group begins. A group that exists is never
// moved, so every process can call it at each start, before it subscribes. A message
// that is published after it has returned nil is always delivered.
//
// After an error, call it again before subscribing, or the group may begin at the
// oldest message. RabbitMQ keeps no history, so there every start is the same.
func (b *Broker) DeclareFrom(ctx context.Context, topic, group string, start Start) error {
	if start == FromOldest() {
		return b.Declare(ctx, topic, group)
	}
	err := checkNames(topic, group)
	if err == nil {
		err = b.callConn(ctx, func(ctx context.Context, conn driver.Conn) error {
			return conn.DeclareFrom(ctx, topic, group, start.since)
		})
	}
	if err != nil {
		return fmt.Errorf("adapters: declare %.255q for %.255q: %w", topic, group, err)
	}
	begins := time.Now()
	if !start.since.IsZero() && start.since.Before(begins) {
		begins = start.since
	}
	b.skips.LoadOrStore([2]string{topic, group}, begins)
	return nil
}

// skipsBefore returns the time from which [Broker.DeclareFrom] has started a group, or zero.
func (b *Broker) skipsBefore(topic, group string) time.Time {
	stored, _ := b.skips.Load([2]string{topic, group})
	begins, _ := stored.(time.Time)
	return begins
}
