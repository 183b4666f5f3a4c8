package main

import (
	"context"
	"strings"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/internal/broker/driver"
	"github.com/oncemill/oncemill/internal/broker/window"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
	"github.com/oncemill/oncemill/service"
)

// withOwnNames has the drivers put a random prefix before topics and groups. The shop's
// names are fixed, so two tests on one server would take each other's messages.
func withOwnNames(parts []service.Part) []service.Part {
	prefix := testenv.Name("shop") + "_"
	for i, part := range parts {
		if d, ok := part.(adapters.Driver); ok {
			spec := driver.SpecOf(driver.Driver(d))
			open := spec.Open
			spec.Open = func(ctx context.Context, s driver.Settings) (driver.Conn, error) {
				conn, err := open(ctx, s)
				if err != nil {
					return nil, err
				}
				return prefixed{conn, prefix}, nil
			}
			parts[i] = adapters.Driver(driver.New(spec))
		}
	}
	return parts
}

type prefixed struct {
	driver.Conn
	prefix string
}

func (c prefixed) Publish(ctx context.Context, topic string, msgs []*message.Message) error {
	return c.Conn.Publish(ctx, c.prefix+topic, msgs)
}

func (c prefixed) Subscribe(ctx context.Context, topic, group string, win *window.Window) (func() error, error) {
	return c.Conn.Subscribe(ctx, c.prefix+topic, c.prefix+group, win)
}

func (c prefixed) Declare(ctx context.Context, topic string, groups []string) error {
	var own []string
	for _, group := range groups {
		own = append(own, c.prefix+group)
	}
	return c.Conn.Declare(ctx, c.prefix+topic, own)
}

func (c prefixed) DeclareFrom(ctx context.Context, topic, group string, since time.Time) error {
	return c.Conn.DeclareFrom(ctx, c.prefix+topic, c.prefix+group, since)
}

func (c prefixed) Backlog(ctx context.Context, topic string) ([]driver.Backlog, error) {
	groups, err := c.Conn.Backlog(ctx, c.prefix+topic)
	for i := range groups {
		groups[i].Group = strings.TrimPrefix(groups[i].Group, c.prefix)
	}
	return groups, err
}

func (c prefixed) Retention(ctx context.Context, topic string) (time.Duration, error) {
	return c.Conn.Retention(ctx, c.prefix+topic)
}
