//go:build linux

package main

import (
	"context"
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/oncemill/oncemill/internal/backoff"
	"github.com/oncemill/oncemill/internal/testkit/services"
)

const (
	replyDelay = 50 * time.Millisecond
	// queueSettling is how old RabbitMQ's queues are when it is first killed. It can
	// forget a new one, as docs/brokers/rabbitmq.md says.
	queueSettling = 10 * time.Second
)

// inject returns nil once the fault has been seen to take effect. It calls
// release, which lets new orders in, when it is ready for them.
func (r *run) inject(ctx context.Context, f fault, release func()) error {
	switch f.action {
	case kill:
		before := r.board.kills.Load()
		if _, err := r.strike(ctx, f, syscall.SIGKILL, release); err != nil {
			return err
		}
		return r.await(ctx, "the worker to die", func() bool { return r.board.kills.Load() > before })
	case pause:
		return r.pause(ctx, f, release)
	case restart:
		return r.restart(ctx, f, release)
	case outage:
		return r.outage(ctx, f.lasts, release)
	case move:
		return r.move(ctx, release)
	case wipe:
		return r.wipe(ctx, release)
	case killLeader, freezeLeader, cutOffLeader, stallStandby, stopNode:
		return r.failOver(ctx, f, release)
	case rejoin:
		return r.rejoin(ctx, f, release)
	case dropCommit:
		return r.dropCommit(ctx, r.network.db[role(f.target)], release)
	case killServer:
		if services.Name(f.target) == services.RabbitMQ {
			backoff.Sleep(ctx, queueSettling-time.Since(r.started))
		}
		release()
		return r.restartServer(ctx, r.servers[services.Name(f.target)], f.lasts)
	}
	proxies := r.network.toBroker()
	if f.target == targetDatabase {
		proxies = r.network.toDatabase()
	}
	if f.action == delay {
		return r.delay(ctx, proxies, f.lasts, release)
	}
	release()
	return r.cut(ctx, proxies, f.lasts)
}

// strike has a worker signalled, and returns its slot.
func (r *run) strike(ctx context.Context, f fault, signal syscall.Signal, release func()) (int, error) {
	if f.point != nowhere {
		// Crash points are off during a start-up, which could miss all the new orders.
		if err := r.await(ctx, "the workers to start", r.fleet.allReady); err != nil {
			return 0, err
		}
		r.board.armed.Store(trap(f.point, signal))
		release()
		err := r.await(ctx, "a worker to reach the point", func() bool { return r.board.armed.Load() < 0 })
		return ^int(r.board.armed.Swap(0)), err
	}
	release()
	backoff.Sleep(ctx, f.lasts%(100*time.Millisecond)) // into the thick of the new orders
	return f.slot, r.await(ctx, slotName(f.slot)+" to start", func() bool {
		p := r.fleet.process(f.slot)
		if p == nil || !r.board.slots[f.slot].ready.Load() || isStopped(p) {
			return false
		}
		r.board.notePeak(f.slot, p.Pid)
		return p.Signal(signal) == nil
	})
}

// pause returns while the worker is still stopped, so the next faults overlap it.
func (r *run) pause(ctx context.Context, f fault, release func()) error {
	slot, err := r.strike(ctx, f, syscall.SIGSTOP, release)
	if err != nil {
		return err
	}
	var p *os.Process
	err = r.await(ctx, slotName(slot)+" to stop", func() bool {
		p = r.fleet.process(slot)
		return p != nil && isStopped(p)
	})
	if err == nil {
		time.AfterFunc(f.lasts, func() { _ = p.Signal(syscall.SIGCONT) })
	}
	return err
}

// restart tries again if a fatal order ends the consumer before it has shut down.
func (r *run) restart(ctx context.Context, f fault, release func()) error {
	f.slot = producers + relays + f.slot%consumers
	for before := r.board.restarts.Load(); r.board.restarts.Load() == before; {
		if _, err := r.strike(ctx, f, syscall.SIGTERM, release); err != nil {
			return err
		}
		p := r.fleet.process(f.slot)
		if err := r.await(ctx, slotName(f.slot)+" to shut down", func() bool { return p == nil || r.fleet.process(f.slot) != p }); err != nil {
			return err
		}
	}
	return nil
}

// outage makes every handler fail until a breaker has been open for a while. In a run
// with kills, that breaker's process is killed half way, with all that it holds back.
func (r *run) outage(ctx context.Context, lasts time.Duration, release func()) error {
	before := r.board.slowed.Load()
	r.board.outage.Store(true)
	defer r.board.outage.Store(false)
	release()
	if err := r.await(ctx, "a breaker to open", func() bool { return r.board.slowed.Load() > before }); err != nil {
		return err
	}
	backoff.Sleep(ctx, lasts/2)
	if r.opts.kills > 0 {
		if err := r.inject(ctx, fault{action: kill, slot: int(r.board.lastSlowed.Load())}, release); err != nil {
			return err
		}
	}
	backoff.Sleep(ctx, lasts/2)
	return nil
}

func (r *run) dropCommit(ctx context.Context, p *proxy, release func()) error {
	// A worker that is starting commits too, and that commit is of no interest.
	if err := r.await(ctx, "the workers to start", r.fleet.allReady); err != nil {
		return err
	}
	before := p.dropped.Load()
	p.dropCommit.Store(true)
	release()
	return r.await(ctx, "a COMMIT, which TLS would hide", func() bool { return p.dropped.Load() > before })
}

func (r *run) cut(ctx context.Context, proxies []*proxy, lasts time.Duration) error {
	return r.await(ctx, "a connection to cut", func() bool {
		open := 0
		for _, p := range proxies {
			open += p.cut()
			defer p.restore()
		}
		if open > 0 {
			backoff.Sleep(ctx, lasts)
		}
		return open > 0
	})
}

func (r *run) delay(ctx context.Context, proxies []*proxy, lasts time.Duration, release func()) error {
	delayed := func() (n int64) {
		for _, p := range proxies {
			n += p.delayed.Load()
		}
		return n
	}
	before := delayed()
	for _, p := range proxies {
		p.delay.Store(int64(replyDelay))
		defer p.delay.Store(0)
	}
	release()
	backoff.Sleep(ctx, lasts)
	return r.await(ctx, "a reply to delay", func() bool { return delayed() > before })
}

// restartServer brings the server back even if the run is interrupted.
func (r *run) restartServer(ctx context.Context, s server, down time.Duration) error {
	whatever := context.WithoutCancel(ctx)
	if err := s.Kill(whatever); err != nil {
		return err
	}
	if s.answers() {
		return fmt.Errorf("%s still answers, so scripts/services does not run it", s.addr)
	}
	backoff.Sleep(ctx, down)
	return s.Up(whatever)
}
