package wire

import "errors"

// ErrNoGroup is in a publisher's error when the broker is well, but has nowhere
// to keep a message because its topic has no consumer group. That may last for
// good, so the relay lets the other topics of the message's key go ahead.
var ErrNoGroup = errors.New("no queue is bound to the topic: declare a consumer group first")
