package driver

import "github.com/ThreeDotsLabs/watermill/message"

// Package adapters sets these, for a service that starts while one of its brokers is down.
// broker is an *adapters.Broker.
var (
	// SubscriberAfter is the broker's Subscriber, whose subscriptions join their group only
	// once ready is closed. Until then Subscribe succeeds at once, and delivers nothing.
	SubscriberAfter func(broker any, group string, ready <-chan struct{}) message.Subscriber
	// IsJoining reports whether a subscription has yet to join its group, although its Subscribe has returned.
	IsJoining func(broker any) bool
)
