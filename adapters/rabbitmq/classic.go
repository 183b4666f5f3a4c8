package rabbitmq

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/semaphore"
)

// Rescue queues and rosters are classic queues, and each lives on one node of a cluster. While that
// node is away, RabbitMQ leaves a request about the queue unanswered, for a minute or until the
// node is back. A group gets its messages without those queues, so it must not wait for them.

// classicTimeout bounds the delay that one classic queue can cause a group, also during an alarm.
const classicTimeout = 4 * time.Second

var errClassicSilent = errors.New("RabbitMQ did not answer in time, as when the queue's node is down")

// askClassic makes a request about a classic queue once the last has been answered, so
// that those which are abandoned do not use up the connection's channels.
func (c *conn) askClassic(ctx context.Context, s *session, queue string, request func() error) error {
	stored, _ := s.classic.LoadOrStore(queue, semaphore.NewWeighted(1))
	turn, _ := stored.(*semaphore.Weighted)
	if err := acquire(ctx, turn); err != nil {
		return err
	}
	return c.await(ctx, func() error {
		defer turn.Release(1)
		return request()
	}, nil)
}

// briefly is the context of a request that a group can do without.
func briefly(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, classicTimeout, errClassicSilent)
}

// declareClassic gives groups that have just been declared their rescue queues and their places
// in the roster. After one request of a kind has gone unanswered, the others would only add to the wait.
func (c *conn) declareClassic(ctx context.Context, s *session, groups ...route) {
	var rescueErr, rosterErr error
	for _, r := range groups {
		if r.hasRescue() {
			if !errors.Is(rescueErr, errClassicSilent) {
				rescueErr = c.declareRescue(ctx, s, r)
			}
			// Nothing is lost yet: the group's queue keeps what it cannot pass on.
			if rescueErr != nil && ctx.Err() == nil {
				c.settings.Logger.Warn("cannot declare a RabbitMQ rescue queue", "queue", r.rescueQueue(), "error", rescueErr)
			}
		}
		if !errors.Is(rosterErr, errClassicSilent) {
			rosterErr = c.enrol(ctx, s, r)
		}
		if rosterErr != nil && ctx.Err() == nil {
			c.settings.Logger.Warn("cannot add a RabbitMQ group to its topic's roster, so Backlog may not list it", "queue", r.queue, "roster", r.roster(), "error", rosterErr)
		}
	}
}
