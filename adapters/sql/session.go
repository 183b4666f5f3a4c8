package sql

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"sync/atomic"
	"time"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/backoff"
	"github.com/oncemill/oncemill/internal/broker/window"
)

const (
	firstPoll = 2 * time.Millisecond
	// checkInterval is how often a session looks for rows that were stored behind it.
	checkInterval = 2 * time.Second
)

// session feeds the window from one fixed set of slots.
type session struct {
	group  group
	log    *slog.Logger
	slots  []int
	start  map[int]int64 // each slot's acked offset when the session began
	reader reader

	offsets window.Offsets
	cancel  context.CancelFunc
	// done is closed once every message has left the window.
	done chan struct{}
	// saved is what the session last committed. It belongs to the member's goroutine.
	saved position
}

func startSession(ctx context.Context, m *member, slots []int, start map[int]int64, known mark) *session {
	s := &session{group: m.group, log: m.log, slots: slots, start: start, done: make(chan struct{})}
	s.saved.acked = math.MaxInt64
	for _, acked := range start {
		s.saved.acked = min(s.saved.acked, acked)
	}
	limit := min(max(m.win.Size(), 16), 512)
	s.reader = reader{conn: m.group.conn, table: m.group.table(), limit: limit, maxLimit: limit, cursor: s.saved.acked}
	s.reader.mark.Store(&known)
	ctx, s.cancel = context.WithCancel(ctx)
	go func() {
		defer close(s.done)
		defer s.cancel()
		src := m.win.Source(ctx)
		defer src.Close()
		s.run(ctx, src)
	}()
	return s
}

func (s *session) run(ctx context.Context, src *window.Source) {
	cfg := s.group.conn.cfg
	retries := retryLog{log: s.log, message: "cannot read the topic; trying again"}
	checked := time.Now()
	for wait := firstPoll; ; {
		call, cancel := context.WithTimeout(ctx, cfg.PublishTimeout)
		var rows []row
		var err error
		if time.Since(checked) < checkInterval {
			rows, err = s.reader.next(call)
		} else if err = s.checkTable(call); err == nil {
			checked = time.Now()
		}
		cancel()
		if ctx.Err() != nil {
			return
		}
		if errors.Is(err, errOffsetsReused) {
			s.log.Warn("going back to the group's stored offsets", "table", s.reader.table, "error", err)
			return
		}
		retries.report(err)
		if s.add(src, rows) != nil {
			return
		}
		switch {
		case len(rows) > 0:
			wait = firstPoll
		case err == nil || errors.Is(err, errWritersBusy):
			backoff.Sleep(ctx, wait)
			wait = backoff.Double(wait, cfg.pollInterval)
		default:
			backoff.Sleep(ctx, retryDelay)
		}
	}
}

// checkTable finds new rows below the cursor, which no fetch would return.
func (s *session) checkTable(ctx context.Context) error {
	c := s.group.conn
	if err := c.mendCounter(ctx, s.reader.table); err != nil {
		return err
	}
	_, err := c.checkMark(ctx, s.reader.table, *s.reader.mark.Load())
	return err
}

func (s *session) add(src *window.Source, rows []row) error {
	// Two rows can share an offset on PostgreSQL. It is acked once both are.
	unacked := make(map[int64]*atomic.Int32, len(rows))
	for _, r := range rows {
		if unacked[r.offset] == nil {
			unacked[r.offset] = new(atomic.Int32)
		}
		unacked[r.offset].Add(1)
	}
	for _, r := range rows {
		offset, left := r.offset, unacked[r.offset]
		done := func(outcome window.Outcome) {
			if outcome == window.Acked && left.Add(-1) == 0 {
				s.offsets.Ack(offset)
			}
		}
		s.offsets.Track(offset)
		if acked, ours := s.start[slotOf(r)]; !ours || offset <= acked {
			done(window.Acked)
			continue
		}
		item := window.Item{Message: r.msg, Delivery: oncemill.Delivery{Topic: s.group.topic, Offset: offset}, Done: done}
		if err := src.Add(item); err != nil {
			return err
		}
	}
	return nil
}

// position is how far the session has come.
func (s *session) position() position {
	next, _ := s.offsets.Next() // first, so that the mark covers it
	return position{max(next-1, s.saved.acked), *s.reader.mark.Load()}
}

// agreesWith is false if someone else has changed the slots' offsets: an operator, or a restore.
func (s *session) agreesWith(states map[int]slotState) bool {
	for slot, start := range s.start {
		if states[slot].acked != max(start, s.saved.acked) {
			return false
		}
	}
	return true
}

func (s *session) ended() bool {
	select {
	case <-s.done:
		return true
	default:
		return false
	}
}
