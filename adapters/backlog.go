package adapters

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/backoff"
	"github.com/oncemill/oncemill/internal/broker/driver"
)

// Backlog is what one consumer group has yet to acknowledge of a topic.
type Backlog struct {
	// Group is the name that was given to [Broker.Subscriber] or [Broker.Declare].
	// Another program's group has the name that it has at the broker.
	Group string
	// Messages may be too high, since most brokers store only the place before a
	// group's first unacknowledged message.
	Messages int64
	// Exact says that 0 proves that every message is acknowledged. It is false on
	// RabbitMQ, which does not count the messages that a consumer holds.
	Exact bool
	// Running says that the group has a member now, as far as the broker knows.
	Running bool
}

// Backlog lists every consumer group that the broker knows for topic, by name, with the
// messages that it has yet to acknowledge. A group need not be running. A topic that does
// not exist has none. docs/brokers/health.md says which groups each broker cannot see.
//
// It changes nothing, and may be called a few times a second. If only part of a cluster
// answers, it fails. The error wraps [errors.ErrUnsupported] if the user lacks a right,
// and [oncemill.ErrUnavailable] in an outage.
func (b *Broker) Backlog(ctx context.Context, topic string) ([]Backlog, error) {
	var found []driver.Backlog
	err := checkNames(topic)
	if err == nil {
		err = b.query(ctx, func(ctx context.Context, conn driver.Conn) (err error) {
			found, err = conn.Backlog(ctx, topic)
			return err
		})
	}
	if err != nil {
		if !errors.Is(err, errors.ErrUnsupported) && !oncemill.IsPermanent(err) {
			err = backoff.Unavailable(err)
		}
		return nil, fmt.Errorf("adapters: read the backlog of %.255q: %w", topic, err)
	}
	slices.SortFunc(found, func(a, b driver.Backlog) int { return strings.Compare(a.Group, b.Group) })
	var groups []Backlog
	for _, g := range found {
		// Another program's group may have the name that one of ours has before it is escaped.
		if last := len(groups) - 1; last >= 0 && groups[last].Group == g.Group {
			groups[last].Messages += g.Messages
			groups[last].Exact = groups[last].Exact && g.Exact
			groups[last].Running = groups[last].Running || g.Running
		} else {
			groups = append(groups, Backlog(g))
		}
	}
	return groups, nil
}
