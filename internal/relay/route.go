package relay

// Each topic goes to the broker that its row in the route table names. The relay reads the
// routes of a batch after it has leased the rows, and never relies on an earlier reading.
// A switch pauses the topic, and then waits for the topic's leases to end. So either the
// switch sees a lease and waits for it, or that lease's batch sees the pause.

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill/internal/tables"
)

// AnyTopic is the entry of [Routes.Topics] for the topics that have none of their own.
const AnyTopic = "*"

// Routes has the fields of outbox.Routes. Topics has [AnyTopic], and names only Brokers.
type Routes struct {
	Brokers map[string]message.Publisher
	Topics  map[string]string
}

// routing is what the loop knows of the routes. Only the loop's goroutine uses it.
type routing struct {
	// last has each topic's route as it was last read. It says which rows are worth leasing.
	last map[string]tables.Route
	// closed has those of the topics that this relay may not send now.
	closed    map[string]bool
	recheckAt time.Time
}

// brokerOf returns nil if the topic is paused, or its broker is not one of this relay's.
func (r *run) brokerOf(route tables.Route) *broker {
	if route.MovingTo != "" {
		return nil
	}
	return r.brokers[route.Broker]
}

func (r *run) configuredBroker(topic string) string {
	return cmp.Or(r.configured[topic], r.configured[AnyTopic])
}

// route sorts leased queues by broker. A queue ends where its broker changes, so that one
// broker never waits for another. The rows that are left over must be given back.
func (r *run) route(ctx context.Context, queues []queue) (routed map[*broker][]queue, leftOver []int64, err error) {
	topics := map[string]bool{}
	for _, q := range queues {
		for _, row := range q {
			topics[row.Topic] = true
		}
	}
	if err := r.readRoutes(ctx, slices.Sorted(maps.Keys(topics))); err != nil {
		return nil, nil, err
	}
	routed = map[*broker][]queue{}
	for _, q := range queues {
		b, n := r.brokerOf(r.routing.last[q[0].Topic]), 0
		if b != nil && !b.isFull() {
			for n < len(q) && r.brokerOf(r.routing.last[q[n].Topic]) == b {
				n++
			}
			routed[b] = append(routed[b], q[:n])
		}
		leftOver = append(leftOver, idsOf(q[n:])...)
	}
	return routed, leftOver, nil
}

// readRoutes stores the configured route of a topic that has none yet.
func (r *run) readRoutes(ctx context.Context, topics []string) error {
	routes, err := r.routes.InForce(ctx, topics, r.configuredBroker)
	if err != nil {
		return err
	}
	if len(r.routing.last) > maxTracked {
		maps.DeleteFunc(r.routing.last, func(topic string, _ tables.Route) bool { return !r.routing.closed[topic] })
	}
	for _, route := range routes {
		r.logRoute(ctx, r.routing.last[route.Topic], route)
		r.routing.last[route.Topic] = route
		if delete(r.routing.closed, route.Topic); r.brokerOf(route) == nil {
			r.routing.closed[route.Topic] = true
		}
	}
	return nil
}

// logRoute says what is new about a route. before is zero at its first reading.
func (r *run) logRoute(ctx context.Context, before, now tables.Route) {
	switch {
	case now.MovingTo != "" && before.MovingTo == "":
		r.log.InfoContext(ctx, "topic is paused until its broker is drained", "topic", now.Topic, "broker", now.Broker, "next", now.MovingTo)
	case now.Broker == before.Broker:
	case r.brokers[now.Broker] == nil:
		r.log.ErrorContext(ctx, "relay leaves a topic to other relays, because it lacks the topic's broker: add that broker to its configuration",
			"topic", now.Topic, "broker", now.Broker)
	case before.Broker != "":
		r.log.InfoContext(ctx, "topic has moved to another broker", "topic", now.Topic, "broker", now.Broker, "previous", before.Broker)
	case now.Broker != r.configuredBroker(now.Topic):
		r.log.WarnContext(ctx, "the stored route overrules the configuration: to move the topic, run oncemill routes switch",
			"topic", now.Topic, "broker", now.Broker, "configured", r.configuredBroker(now.Topic))
	}
}

// unroutable lists the topics whose rows are not worth leasing: those that are closed,
// and those whose broker has no room for another batch.
func (r *run) unroutable(ctx context.Context) ([]string, error) {
	if len(r.routing.closed) > 0 && time.Now().After(r.routing.recheckAt) {
		if err := r.readRoutes(ctx, slices.Sorted(maps.Keys(r.routing.closed))); err != nil {
			return nil, err
		}
		r.routing.recheckAt = time.Now().Add(r.cfg.PollInterval)
	}
	topics := slices.Collect(maps.Keys(r.routing.closed))
	for _, b := range r.brokers {
		if !b.isFull() {
			continue
		}
		for topic, route := range r.routing.last {
			if route.Broker == b.name {
				topics = append(topics, topic)
			}
		}
	}
	return topics, nil
}

// hasBursts reports whether the broker that a topic probably goes to takes bursts.
func (r *run) hasBursts(topic string) bool {
	b := r.brokers[cmp.Or(r.routing.last[topic].Broker, r.configuredBroker(topic))]
	return b != nil && b.publisher.hasBursts()
}
