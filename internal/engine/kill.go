package engine

import (
	"context"
	"errors"
	"sync"
	"time"
)

// killWhenAbandoned has the transaction's session ended from another connection
// if its context ends first. Closing our own end does not free its locks: a server
// looks for a closed connection only once the running statement is over, and never
// hears of one that has gone silent. Copies of the message, and the rest of its
// group, would wait for those locks.
func (t *Tx) killWhenAbandoned() error {
	e := t.engine
	if e.db.Server() == nil {
		return nil
	}
	label, err := e.db.Server().Label(t.ctx, t.conn, t.tx, t.token)
	if err != nil {
		return err
	}
	t.killer.label = label
	t.killer.done = make(chan struct{})
	stop := context.AfterFunc(t.ctx, func() { t.kill(context.Cause(t.ctx)) })
	t.killer.callOff = sync.OnceValue(stop)
	return nil
}

// killer is what a transaction needs to have its session ended. It is zero if there is no server.
type killer struct {
	label int64
	// callOff reports false if the kill has begun.
	callOff func() bool
	// done is closed when the kill is over.
	done chan struct{}
	// late is set if the kill was started after it had been called off.
	late bool
}

// spareSession calls the kill off, and reports false if it has already begun.
func (t *Tx) spareSession() bool { return t.killer.callOff == nil || t.killer.callOff() }

// killAfterAll starts a kill that had been called off.
func (t *Tx) killAfterAll(cause error) {
	if t.killer.late = t.killer.done != nil; t.killer.late {
		go t.kill(cause)
	}
}

func (t *Tx) kill(cause error) {
	defer close(t.killer.done)
	e := t.engine
	ctx, cancel := context.WithTimeout(context.WithoutCancel(t.ctx), 4*probeLimit) // long enough to get past silent connections
	defer cancel()
	switch killed, err := e.db.Server().Kill(ctx, e.db.Pool(), t.killer.label); {
	case errors.Is(cause, context.Canceled): // a shutdown, or a group that has broken up
	case err != nil:
		e.Logger().WarnContext(ctx, "an abandoned transaction may keep its locks until the database ends its session", "cause", cause, "error", err)
	case killed:
		e.Logger().WarnContext(ctx, "ended the database session of an abandoned transaction", "cause", cause)
	}
}

// awaitKill gives a kill that has begun a moment to finish. It does not hold up a
// shutdown for a database that is down.
func (t *Tx) awaitKill() {
	if t.spareSession() && !t.killer.late {
		return
	}
	select {
	case <-t.killer.done:
	case <-time.After(shutdownProbeLimit):
	}
}
