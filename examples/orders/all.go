package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"golang.org/x/sync/errgroup"
)

// stallLimit is how long a run goes on when no message is being settled.
const stallLimit = time.Minute

// runAll runs the three roles until every submission has been dealt with, and audits the result.
func (s *shop) runAll(ctx context.Context, orders []order, out io.Writer) error {
	start := time.Now()
	running, stop := context.WithCancel(ctx)
	defer stop()
	roles, running := errgroup.WithContext(running)
	roles.Go(func() error { return s.relay(running) })
	roles.Go(func() error { return s.consume(running, failingSometimes(s.deduct)) })
	roles.Go(func() error {
		defer stop()
		if err := s.produce(running, orders); err != nil {
			return err
		}
		return s.drain(running)
	})
	if err := roles.Wait(); ctx.Err() != nil {
		return errors.New("stopped before the orders were drained: run it again on the same database and broker to finish")
	} else if err != nil {
		return err
	}
	a, err := s.audit(ctx)
	if err != nil {
		return fmt.Errorf("audit: %w", err)
	}
	return a.report(out, len(orders), s.counts, time.Since(start))
}

// failingSometimes fails or panics after the writes of every 25th run, once per message.
func failingSometimes(handler message.NoPublishHandlerFunc) message.NoPublishHandlerFunc {
	var runs atomic.Int64
	var failed sync.Map
	return func(msg *message.Message) error {
		err := handler(msg)
		n := runs.Add(1)
		if err != nil || n%25 != 0 {
			return err
		}
		if _, before := failed.LoadOrStore(msg.UUID, true); before {
			return nil
		}
		if n%100 == 0 {
			panic("injected panic")
		}
		return errors.New("injected failure")
	}
}

// drain waits until this run's messages are settled and an earlier run has left
// nothing undone. If progress stalls it gives up, and the audit says what is missing.
func (s *shop) drain(ctx context.Context) error {
	tick := time.NewTicker(100 * time.Millisecond)
	defer tick.Stop()
	for s.counts.touch(); ; {
		outstanding, quiet := s.counts.progress()
		if quiet > stallLimit {
			s.log.ErrorContext(ctx, "giving up: no message has arrived for a minute", "outstanding", outstanding)
			return nil
		}
		if outstanding == 0 {
			a, err := s.audit(ctx)
			if err != nil || (a.lost <= a.parked && a.pending == 0) {
				return err
			}
		}
		select {
		case <-tick.C:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
