package sql

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"time"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/window"
)

const (
	firstPoll = 2 * time.Millisecond
	// checkInterval is how often a session makes sure that its table was not reset.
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
	// tableReset may be read after done.
	tableReset bool
	// committed belongs to the member's goroutine.
	committed int64
}

func startSession(ctx context.Context, m *member, slots []int, states map[int]slotState) *session {
	c := m.group.conn
	s := &session{group: m.group, log: m.log, slots: slots, start: map[int]int64{}, done: make(chan struct{}), committed: math.MaxInt64}
	for _, slot := range slots {
		s.start[slot] = states[slot].acked
		s.committed = min(s.committed, states[slot].acked)
	}
	s.reader = reader{conn: c, table: c.table(m.group.topic), limit: min(max(m.win.Size(), 16), 512), cursor: s.committed}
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
	trouble := troubleLog{log: s.log, message: "cannot read the topic; trying again"}
	var checked time.Time
	for wait := firstPoll; ; {
		call, cancel := context.WithTimeout(ctx, cfg.PublishTimeout)
		if time.Since(checked) > checkInterval {
			s.tableReset, checked = s.wasReset(call), time.Now()
		}
		rows, err := s.reader.next(call)
		cancel()
		if ctx.Err() != nil || s.tableReset {
			return
		}
		trouble.report(err)
		for _, r := range rows {
			if s.add(src, r) != nil {
				return
			}
		}
		switch {
		case len(rows) > 0:
			wait = firstPoll
		case err == nil || errors.Is(err, errWritersBusy):
			sleep(ctx, wait)
			wait = min(2*wait, cfg.pollInterval)
		default:
			sleep(ctx, retryDelay)
		}
	}
}

// wasReset notices a table whose offsets have started again, after a TRUNCATE or
// a restore. Reading on would skip its new messages. If it cannot tell, it says no.
func (s *session) wasReset(ctx context.Context) bool {
	position := s.reader.cursor
	for _, acked := range s.start {
		position = max(position, acked)
	}
	if newest, err := s.reader.newest(ctx); err != nil || newest >= position {
		return false
	}
	// Rows that were merely deleted leave the counter where it was.
	c := s.group.conn
	drawn, err := c.dialect.lastDrawn(ctx, c.db, s.reader.table)
	if err != nil || drawn >= position {
		return false
	}
	s.log.Error("the offsets of the topic's table have started again, so it is read from its start",
		"table", s.reader.table, "table_offset", drawn, "group_offset", position)
	return true
}

func (s *session) add(src *window.Source, r row) error {
	s.offsets.Track(r.offset)
	if acked, ours := s.start[slotOf(r)]; !ours || r.offset <= acked {
		s.offsets.Ack(r.offset)
		return nil
	}
	return src.Add(window.Item{
		Message:  r.msg,
		Delivery: oncemill.Delivery{Topic: s.group.topic, Offset: r.offset},
		Done: func(outcome window.Outcome) {
			if outcome == window.Acked {
				s.offsets.Ack(r.offset)
			}
		},
	})
}

func (s *session) ended() bool {
	select {
	case <-s.done:
		return true
	default:
		return false
	}
}
