package service

import (
	"cmp"
	"context"
	"errors"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/oncemill/oncemill/internal/backoff"
	"github.com/oncemill/oncemill/reconcile"
)

// lastSendLimit is how long a shutdown waits for the relay to empty the outbox. What is
// left is sent by another instance, or after the next start.
const lastSendLimit = 2 * time.Second

// Run serves, consumes, relays and prunes until ctx ends or the process gets SIGINT or
// SIGTERM, and then returns nil. It outlasts outages of the broker and of the database.
// It returns an error for what waiting cannot mend, such as a refused handler.
//
// It shuts down in order: the service turns unready, requests and handlers finish, the
// relay sends what they wrote, and the connections close. A second signal ends the process at once.
func (s *Service) Run(ctx context.Context) error {
	if s.ran.Swap(true) {
		return s.named(errors.New("it has been run already"))
	}
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop)
	if err := errors.Join(s.run(ctx), s.Close()); err != nil {
		return s.named(err)
	}
	s.log.InfoContext(ctx, "service stopped")
	return nil
}

func (s *Service) run(ctx context.Context) error {
	subscribers, err := s.addHandlers()
	if err != nil {
		return err
	}
	// If the router fails to start, it does not wait for the subscriptions that it had begun.
	defer func() {
		for _, sub := range subscribers {
			_ = sub.Close() // it never fails
		}
	}()
	if err := s.listen(ctx); err != nil {
		return err
	}
	s.consumes.Store(len(s.router.Handlers()) > 0)
	s.up.Store(true)

	// The relay and the probes outlast all that can write to the outbox.
	afterWork, endAfterWork := context.WithCancel(context.WithoutCancel(ctx))
	var last sync.WaitGroup
	defer last.Wait()
	defer endAfterWork()
	relay := func() {
		last.Go(func() { _ = s.relay.Run(afterWork) }) // it never fails
	}

	work, ctx := errgroup.WithContext(ctx)
	for _, srv := range s.servers {
		if srv.onlyProbes {
			last.Go(func() { _ = srv.run(afterWork) }) // a probe that fails has the process restarted
		} else {
			work.Go(func() error { return srv.run(ctx) })
		}
	}
	work.Go(func() error {
		if s.declareGroups(ctx, work); ctx.Err() != nil && s.consumes.Load() {
			return nil
		}
		return s.consume(ctx, relay)
	})
	work.Go(func() error { return s.prune(ctx) })
	work.Go(func() error { return s.reconcile(ctx) })
	<-ctx.Done()
	s.up.Store(false)
	s.log.InfoContext(ctx, "service is shutting down")
	err = work.Wait()
	if s.hasStarted() {
		s.awaitEmptyOutbox(afterWork)
	}
	return err
}

// consume runs the router until ctx ends. It starts the relay only when every handler has
// subscribed, because a group that is made later may never get the service's first messages.
// A broker that is late holds its own topics back: see [heldPublisher].
func (s *Service) consume(ctx context.Context, startRelay func()) error {
	started := func() {
		startRelay()
		s.log.InfoContext(ctx, "service started")
		close(s.running)
	}
	if !s.consumes.Load() {
		started()
		return nil
	}
	ended := make(chan error, 1)
	go func() { ended <- s.router.Run(ctx) }()
	var err error
	select {
	case <-s.router.Running():
		started()
		err = <-ended
	case err = <-ended:
	}
	if ctx.Err() != nil {
		return nil
	}
	return cmp.Or(err, errors.New("the router has stopped"))
}

// reconcile waits for the handlers, so that its first round finds them in the registry.
func (s *Service) reconcile(ctx context.Context) error {
	if s.cfg.Reconcile == nil {
		return nil
	}
	select {
	case <-s.running:
		return reconcile.Watch(ctx, s.store, *s.cfg.Reconcile)
	case <-ctx.Done():
		return nil
	}
}

func (s *Service) awaitEmptyOutbox(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, lastSendLimit)
	defer cancel()
	for {
		if stats, err := s.outbox.Stats(ctx); err != nil || stats.Pending == 0 || !backoff.Sleep(ctx, 50*time.Millisecond) {
			return
		}
	}
}
