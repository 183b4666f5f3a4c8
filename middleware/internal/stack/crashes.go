package stack

// This file finds a message that ends the process, as with os.Exit or a stack overflow.
//
// A process stores a run when it gets its first message, and removes it at a clean end,
// or once it has lived for a while. So the runs that are left, and that nobody keeps
// alive, are unclean ends soon after a start. A process that finds several is careful:
// it runs messages one at a time, and notes each in its run first. A message that is
// noted in several dead runs is parked. A kill from outside meets another message each
// time, or none, so it parks nothing.

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/backoff"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/wire/subscription"
)

const (
	// endsToBeCareful is how many dead runs make a process careful, and notesToPark how
	// many of them must have noted a message.
	endsToBeCareful, notesToPark = 3, 3
	// youth is how long after getting new partitions, or being careful, a death still counts.
	youth = time.Minute
	// A careful spell covers at most this long, and this many messages that are not repeats.
	// That is more than the messages in flight at the crash, unless handlers are slow. Then
	// the process dies again after the spell, and the next one goes on from there.
	longestSpell, spellMessages = time.Minute, 1024
)

var errCrashed = errors.New("the process ended each time that it handled this message")

// These belong to the process, however many guards it has, because it ends as a whole.
var (
	processToken = rand.Int64() | 1
	// carefulTurn has a token while a message may run.
	carefulTurn = func() chan struct{} { turn := make(chan struct{}, 1); turn <- struct{}{}; return turn }()
)

// crashWatch keeps one guard's part of the process's run.
type crashWatch struct {
	engine  *engine.Engine
	service string
	// watchedFrom is when the run was last started or prolonged, or nil before the first message.
	watchedFrom atomic.Pointer[time.Time]
	// spell is nil unless the process is careful.
	spell atomic.Pointer[spell]

	mu sync.Mutex
	// youngUntil is when the run is removed. It is zero while none is stored.
	youngUntil time.Time
	// startedAt is the database's time at the start of the run. A run that has shown no
	// life since then counts as dead, so a fleet that starts together is careful for a second.
	startedAt int64
	// wasCareful is set if this run has dealt with the dead ones, and may remove them.
	wasCareful bool
}

// spell is a time of being careful.
type spell struct {
	until time.Time
	// over is closed at its end.
	over chan struct{}
	// notes counts the dead runs that have noted each letter key.
	notes atomic.Pointer[map[string]int]
	left  atomic.Int64
	// announced is guarded by the watch's lock.
	announced bool
}

// begin must come before each try.
func (w *crashWatch) begin(m *Message) error {
	watched := func() bool { from := w.watchedFrom.Load(); return from != nil && !m.arrival.OwnedSince.After(*from) }
	if watched() {
		return nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if watched() {
		return nil
	}
	if closing(m) { // the run may have been removed already, and would never be again
		return context.Canceled
	}
	if w.youngUntil.IsZero() {
		if err := w.startRun(m.Ctx); err != nil {
			return err
		}
	}
	now := time.Now()
	w.youngUntil = now.Add(youth)
	w.watchedFrom.Store(&now)
	return nil
}

func (w *crashWatch) startRun(ctx context.Context) error {
	now, err := w.engine.Now(ctx)
	if err != nil {
		return err
	}
	w.startedAt = now.UnixMilli()
	dead, notes, err := w.deadRuns(ctx)
	if err == nil {
		err = w.engine.Tables().Runs.KeepAlive(ctx, processToken, w.service)
	}
	if err != nil || dead < endsToBeCareful {
		return err
	}
	s := &spell{until: time.Now().Add(longestSpell), over: make(chan struct{})}
	s.notes.Store(&notes)
	s.left.Store(spellMessages)
	w.spell.Store(s)
	return nil
}

func (w *crashWatch) deadRuns(ctx context.Context) (dead int, notes map[string]int, err error) {
	runs, err := w.engine.Tables().Runs.Recent(ctx, w.service)
	notes = map[string]int{}
	for _, run := range runs {
		if run.Token != processToken && run.AliveAt <= w.startedAt {
			dead++
			notes[string(run.Running)]++
		}
	}
	return dead, notes, err
}

// try calls a.Try, carefully if need be. It fails with errCrashed for a message that has ended the process too often.
func (w *crashWatch) try(m *Message, a Applier) (engine.Outcome, error) {
	s := w.spell.Load()
	if s == nil {
		return a.Try(m)
	}
	if repeat, err := a.IsRepeat(m); err != nil {
		return engine.Failed, backoff.Unavailable(err)
	} else if repeat {
		return a.Try(m)
	}
	ctx, cancel := subscription.UntilClosing(m.Ctx)
	defer cancel()
	select {
	case <-carefulTurn:
		defer func() { carefulTurn <- struct{}{} }()
	case <-s.over:
		return a.Try(m)
	case <-ctx.Done():
		return engine.Failed, backoff.Unavailable(ctx.Err())
	}

	letterKey, runs := m.letterKey(m.Key), w.engine.Tables().Runs
	switch notes := (*s.notes.Load())[string(letterKey)]; {
	case notes >= notesToPark:
		return engine.Failed, oncemill.Permanent(fmt.Errorf("%w, %d times in a row: look for os.Exit, a stack overflow, "+
			"a panic on another goroutine or a lack of memory", errCrashed, notes))
	case notes > 0:
		w.engine.Logger().ErrorContext(m.Ctx, "an earlier process ended while it handled this message", m.Attrs("times", notes)...)
	}
	if err := runs.Note(m.Ctx, processToken, w.service, letterKey); err != nil {
		return engine.Failed, backoff.Unavailable(err)
	}
	m.Alone = true
	outcome, err := a.Try(m)
	_ = runs.Note(m.Ctx, processToken, w.service, nil) // a note that stays is replaced by the next, or goes with the run
	if s.left.Add(-1) == 0 {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.endSpell(true)
	}
	return outcome, err
}

// forget clears the notes of a message that has been parked for them, so that its replay gets to run.
func (w *crashWatch) forget(m *Message) {
	_ = w.engine.Tables().Runs.Forget(m.Ctx, m.letterKey(m.Key)) // or else a replay in a careful spell is parked again
	w.mu.Lock()
	defer w.mu.Unlock()
	w.endSpell(true)
}

// endSpell is called under the lock. warranted is false if the runs turned out to be alive.
func (w *crashWatch) endSpell(warranted bool) {
	if s := w.spell.Swap(nil); s != nil {
		close(s.over)
		w.youngUntil, w.wasCareful = time.Now().Add(youth), warranted
	}
}

// tick keeps the run alive, and ends the spell and the run when their time is up.
func (w *crashWatch) tick(ctx context.Context) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.youngUntil.IsZero() {
		return
	}
	if s := w.spell.Load(); s != nil {
		w.review(ctx, s)
	} else if time.Now().After(w.youngUntil) {
		w.removeRun(ctx)
		return
	}
	_ = w.engine.Tables().Runs.KeepAlive(ctx, processToken, w.service) // the poller reports an outage
}

func (w *crashWatch) review(ctx context.Context, s *spell) {
	dead, notes, err := w.deadRuns(ctx)
	switch {
	case time.Now().After(s.until):
		w.endSpell(true)
	case err != nil:
	case dead < endsToBeCareful:
		w.endSpell(false)
	default:
		s.notes.Store(&notes)
		if !s.announced && time.Until(s.until) < longestSpell-2*pollInterval { // a live run has shown itself by now
			s.announced = true
			w.engine.Logger().WarnContext(ctx, "several processes have ended uncleanly soon after their start, "+
				"so for a while messages run one at a time", "service", w.service, "ends", dead)
		}
	}
}

// end is for the process's last subscription.
func (w *crashWatch) end() {
	ctx, cancel := cleanUpContext()
	defer cancel()
	w.mu.Lock()
	defer w.mu.Unlock()
	w.watchedFrom.Store(nil)
	if w.endSpell(false); !w.youngUntil.IsZero() {
		w.removeRun(ctx)
		w.youngUntil = time.Time{}
	}
}

func (w *crashWatch) removeRun(ctx context.Context) {
	var deadBy int64
	if w.wasCareful {
		deadBy = w.startedAt
	}
	if w.engine.Tables().Runs.End(ctx, processToken, w.service, deadBy) == nil {
		w.youngUntil, w.wasCareful = time.Time{}, false
	}
}
