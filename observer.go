package oncemill

import (
	"context"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
)

// Observer receives events, for metrics and tracing. It is called on the
// goroutine that does the work, so it must be quick and safe for concurrent
// use. It should ignore kinds that it does not know.
type Observer func(ctx context.Context, e Event)

// Event is one thing that happened. Its kind says which fields are set.
type Event struct {
	Kind EventKind
	// Key is the operation. For events about several messages only Consumer is set.
	Key Key
	// TransportID is set if an incoming message had no business id, so that Key holds
	// its UUID or offset. A second submission of that message would be applied again.
	TransportID bool
	// Topic is the topic that the message came from or goes to.
	Topic string
	// Message is the message. Only for [EventEnqueue] may an observer change it.
	Message *message.Message
	// Count is how many messages or rows the event is about.
	Count int
	// Duration is how long the step took.
	Duration time.Duration
	// Err is why the step failed.
	Err error
}

// EventKind names an [Event].
type EventKind string

// What became of one incoming message. Each has Key, Topic and Message, and
// comes with the message's context.
const (
	// EventApplied means that the handler's transaction committed.
	EventApplied EventKind = "applied"
	// EventDuplicate means that the database already held the key.
	EventDuplicate EventKind = "duplicate"
	// EventCachedDuplicate means that the cache already held the key.
	EventCachedDuplicate EventKind = "cached_duplicate"
	// EventMismatch means that the key was already applied with other content:
	// another payload or event type.
	EventMismatch EventKind = "mismatch"
	// EventRetried means that a try failed with Err, and another will follow.
	EventRetried EventKind = "retried"
	// EventWaiting means that the message was put in the waiting table: because of Err or,
	// if that is nil, behind an earlier message of its ordering key.
	EventWaiting EventKind = "waiting"
	// EventParked means that the message became a dead letter because of Err.
	EventParked EventKind = "parked"
)

// Steps on the consumer's side.
const (
	// EventHandled is one run of a handler, with Duration and Err.
	EventHandled EventKind = "handled"
	// EventCommitted is one commit, with its Duration, shared by Count messages.
	EventCommitted EventKind = "committed"
	// EventSlowed means that a consumer's breaker has opened, after Err, and lets only
	// probes through.
	EventSlowed EventKind = "slowed"
	// EventResumed means that the breaker has closed again after Duration, or that the
	// consumer has stopped while it was open.
	EventResumed EventKind = "resumed"
	// EventCacheFailed means that the cache gave Err, and was passed over.
	EventCacheFailed EventKind = "cache_failed"
	// EventPruned means that Count records passed their retention and were removed.
	EventPruned EventKind = "pruned"
)

// Steps on the producer's side. Each has Topic.
const (
	// EventEnqueue means that Message is about to be written to the outbox. It comes
	// with the producer's context, and metadata added now is sent with the message.
	EventEnqueue EventKind = "enqueue"
	// EventPublished means that the broker confirmed Message, after Duration.
	EventPublished EventKind = "published"
	// EventPublishFailed means that Message was not confirmed, because of Err.
	EventPublishFailed EventKind = "publish_failed"
	// EventPublishParked means that the relay gave up on Message because of Err.
	EventPublishParked EventKind = "publish_parked"
)
