package rocketmq

import (
	"context"
	"maps"

	"github.com/oncemill/oncemill/adapters/rocketmq/internal/remoting"
	"github.com/oncemill/oncemill/internal/backoff"
)

// untilMastersChange returns a context for requests to the masters of a route. One that is frozen
// would otherwise keep the subscription waiting for its timeout, though another has been elected.
func (s *subscription) untilMastersChange(ctx context.Context, known remoting.Route) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	watched := make(chan struct{})
	go func() {
		defer close(watched)
		for backoff.Sleep(ctx, syncInterval/2) {
			now, err := s.conn.admin.Route(ctx, s.member.Topics[0])
			if err == nil && len(now.Masters) > 0 && !maps.Equal(now.Masters, known.Masters) {
				cancel()
			}
		}
	}()
	return ctx, func() {
		cancel()
		<-watched
	}
}

// leaveFormerMasters ends the requests that wait for a master which has been replaced, and may be silent.
func (s *subscription) leaveFormerMasters(before, now remoting.Route) {
	for name, former := range before.Masters {
		if addr := now.Masters[name]; addr != "" && addr != former {
			s.log.Warn("rocketmq: a broker has a new master", "broker", name, "was", former, "is", addr)
			s.client.HangUp(former)
		}
	}
}
