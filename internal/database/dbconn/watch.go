package dbconn

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"
)

// Patience is how long a statement may take before a watched pool looks into it.
// The other waits of this file follow from it. Only a test's init changes it.
var Patience = 5 * time.Second

// StatementLimit ends a statement, or a wait for a connection, whose context has
// no deadline of its own.
const StatementLimit = time.Minute

// After either error the connection has been closed, along with the idle ones
// that were no better, so another try may succeed at once.
var (
	// ErrSilent leaves the statement's outcome unknown.
	ErrSilent = errors.New("the connection to the database has gone silent")
	// ErrReadOnly means that the statement changed nothing.
	ErrReadOnly = errors.New("the connection is to a read-only database, as after a failover")
)

var errTooSlow = fmt.Errorf("the database has not answered for %s", StatementLimit)

// Prober is what a watched pool must know about its kind of server.
type Prober interface {
	// Socket returns the network connection under a driver's, or nil if it is hidden.
	Socket(driverConn any) io.Closer
	// SaysReadOnly reports whether the server refused a write because it takes none.
	SaysReadOnly(err error) bool
	// ReadOnly asks a session whether it would refuse writes.
	ReadOnly(ctx context.Context, q Querier) (bool, error)
	// Running returns the age of each statement that the server is running for this
	// user. visible is false if the server will not say.
	Running(ctx context.Context, q Querier) (ages []time.Duration, visible bool, err error)
}

// Watch returns a pool that gets over connections which are open but useless.
//
// A failover leaves two kinds in a pool: silent ones, whose packets go nowhere,
// and ones to a server that has become read-only. No driver drops either, and
// when one connection is like that, the others usually are too.
//
// A statement on a silent connection looks like one that waits for a lock, and a
// time limit would have to be too long for the first or too short for the second.
// So once a statement is slow, the pool asks the server on another connection
// whether it is running one of that age. If so it waits on. If not, or if the
// server twice gives no answer, it gives the connection up. A quick statement
// costs only a timer.
//
// A third kind is to a primary that was cut off and replaced, and does not know it.
// Its commits wait for ever for the standby, and it would truly say that it is running
// them. So from the second time on, the question goes down a new connection.
func Watch(pool Pool, prober Prober, log *slog.Logger) Pool {
	w := &watched{Pool: pool, prober: prober, log: log}
	w.used.Store(time.Now().UnixNano())
	return w
}

type watched struct {
	Pool
	prober Prober
	log    *slog.Logger
	// shared lets all the statements that are slow together make one enquiry.
	shared singleflight.Group
	// used is when a connection was last lent for writing or asked whether it could write,
	// warned when the last warning was logged, and emptied when all idle connections were
	// last closed. All are Unix nanoseconds.
	used, warned, emptied atomic.Int64
}

func (w *watched) Acquire(ctx context.Context) (Conn, error) {
	w.used.Store(time.Now().UnixNano())
	return w.borrow(ctx)
}

func (w *watched) Exec(ctx context.Context, query string, args ...any) (int64, error) {
	conn, err := w.borrow(ctx)
	if err != nil {
		return 0, err
	}
	defer conn.Release()
	return conn.Exec(ctx, query, args...)
}

// Query now and then asks whether its connection could write. A process that only
// reads would otherwise be shown a former primary's stale rows for ever.
func (w *watched) Query(ctx context.Context, each func(Scan) error, query string, args ...any) error {
	if due(&w.used, 2*Patience) {
		if conn, err := w.borrow(ctx); err == nil {
			_ = CheckWritable(ctx, conn) // a read may go on either way
			conn.Release()
		}
	}
	conn, err := w.borrow(ctx)
	if err != nil {
		return err
	}
	defer conn.Release()
	return conn.Query(ctx, each, query, args...)
}

// borrow waits in rounds, because a driver may ping an idle connection before it
// lends it, and would wait for a silent one for ever.
func (w *watched) borrow(ctx context.Context) (Conn, error) {
	start := time.Now()
	for wait := Patience; ; wait = 3 * Patience { // long enough to make a slow new connection
		round, cancel := context.WithTimeout(ctx, wait)
		conn, err := w.Pool.Acquire(round)
		deadline, _ := round.Deadline()
		cancel()
		switch {
		case err == nil:
			return newLoan(w, conn), nil
		case ctx.Err() != nil || time.Now().Before(deadline):
			w.noteTimeout(ctx)
			return nil, err
		case overLimit(ctx, start):
			return nil, fmt.Errorf("no connection to the database for %s: it does not answer, or the pool is exhausted", StatementLimit)
		}
		w.warn(ctx, "waiting for a database connection: the server does not answer, or the pool is exhausted", start)
		w.sweep(ctx)
	}
}

// clockSlack is how far the server's account of when a statement began may be
// from ours. MySQL counts in whole seconds.
const clockSlack = 2 * time.Second

// follow stays with a slow statement. It returns why the statement must be given
// up, or nil once ctx has ended. progressed reports whether rows have arrived, or
// the caller has been busy with one, since it was last called.
func (w *watched) follow(ctx context.Context, start time.Time, progressed func() bool) error {
	for unanswered, askedBefore := 0, false; ; {
		if !progressed() {
			w.warn(ctx, "waiting for the database to answer: it may be waiting for a lock or a synchronous standby, or be unreachable", start)
			if askedBefore && due(&w.emptied, Patience) {
				w.closeIdle(ctx)
			}
			askedBefore = true
			answer, err := w.askRunning(ctx)
			switch {
			case ctx.Err() != nil:
				return nil
			case err != nil:
				if unanswered++; unanswered == 2 {
					return ErrSilent
				}
				if errors.Is(err, context.DeadlineExceeded) {
					continue
				}
			case answer.mayInclude(start) || progressed():
				unanswered = 0
			default:
				return ErrSilent
			}
		}
		if overLimit(ctx, start) {
			return errTooSlow
		}
		select {
		case <-time.After(Patience):
		case <-ctx.Done():
			return nil
		}
	}
}

// running is the server's account of its statements at one time.
type running struct {
	at      time.Time
	ages    []time.Duration
	visible bool
}

func (r running) mayInclude(start time.Time) bool {
	return !r.visible || slices.ContainsFunc(r.ages, func(age time.Duration) bool {
		return (r.at.Sub(start) - age).Abs() <= clockSlack
	})
}

func (w *watched) askRunning(ctx context.Context) (running, error) {
	enquiry := w.shared.DoChan("running", func() (any, error) {
		ctx, cancel := context.WithTimeout(context.Background(), Patience)
		defer cancel()
		w.sweep(ctx) // or the question might go down another silent connection
		ages, visible, err := w.prober.Running(ctx, w.Pool)
		return running{time.Now(), ages, visible}, err
	})
	select {
	case result := <-enquiry:
		answer, _ := result.Val.(running)
		return answer, result.Err
	case <-ctx.Done():
		return running{}, ctx.Err()
	}
}

// sweep closes the idle connections that are silent or read-only.
func (w *watched) sweep(ctx context.Context) {
	select {
	case <-w.startSweep():
	case <-ctx.Done():
	}
}

// closeIdle closes them all, so that the next connection is to where the address leads now.
func (w *watched) closeIdle(ctx context.Context) {
	w.checkIdle(ctx, func(context.Context, Conn) bool { return false })
}

// noteTimeout covers a caller whose deadline is too short for a statement ever to
// count as slow. Its tries would otherwise meet the silent connections one by one.
func (w *watched) noteTimeout(ctx context.Context) {
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		w.startSweep()
	}
}

func (w *watched) startSweep() <-chan singleflight.Result {
	return w.shared.DoChan("sweep", func() (any, error) {
		w.checkIdle(context.Background(), func(ctx context.Context, conn Conn) bool {
			readOnly, err := w.prober.ReadOnly(ctx, conn)
			return !readOnly && err == nil
		})
		return nil, nil
	})
}

// checkIdle closes each idle connection that is not fit.
func (w *watched) checkIdle(ctx context.Context, fit func(context.Context, Conn) bool) {
	ctx, cancel := context.WithTimeout(ctx, Patience/2)
	defer cancel()
	idle := w.Stats().Idle
	var borrowed, checked sync.WaitGroup
	borrowed.Add(idle)
	for range idle {
		checked.Go(func() {
			conn, err := w.Pool.Acquire(ctx)
			borrowed.Done()
			if err != nil {
				return
			}
			if !fit(ctx, conn) {
				conn.Discard()
				return
			}
			borrowed.Wait() // or this one would be lent again, in place of another
			conn.Release()
		})
	}
	checked.Wait()
}

func (w *watched) warn(ctx context.Context, text string, since time.Time) {
	if due(&w.warned, Patience) {
		w.log.WarnContext(ctx, text, "waited", time.Since(since).Round(time.Second))
	}
}

// due is true for one caller each time that last has grown older than gap.
func due(last *atomic.Int64, gap time.Duration) bool {
	then, now := last.Load(), time.Now().UnixNano()
	return time.Duration(now-then).Abs() >= gap && last.CompareAndSwap(then, now)
}

func overLimit(ctx context.Context, start time.Time) bool {
	_, hasOwn := ctx.Deadline()
	return !hasOwn && time.Since(start) >= StatementLimit
}
