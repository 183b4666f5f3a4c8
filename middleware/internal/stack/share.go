package stack

import "sync/atomic"

const (
	// backlogAt is how many fresh messages in flight show that the broker has a backlog.
	backlogAt = 32
	// failureCost is how many fresh messages go ahead for each due row that fails again.
	failureCost = 100
)

// share keeps due rows that only fail from slowing a backlog of fresh messages. Rows that
// succeed cost nothing, so a table that has healed is emptied at full speed.
type share struct {
	fresh atomic.Int64
	// owed is how many more fresh messages must end before the next rows are leased.
	owed atomic.Int64
}

func (s *share) beginFresh() { s.fresh.Add(1) }

func (s *share) endFresh() {
	if s.fresh.Add(-1); s.owed.Load() > 0 {
		s.owed.Add(-1)
	}
}

func (s *share) dueFailed() { s.owed.Add(failureCost) }

// forgive is called at each of the poller's ticks, so that slow handlers cannot starve the due rows.
func (s *share) forgive() { s.owed.Store(0) }

func (s *share) hasBacklog() bool { return s.fresh.Load() >= backlogAt }

// dueMustWait reports whether the poller should lease no rows for now.
func (s *share) dueMustWait() bool { return s.hasBacklog() && s.owed.Load() > 0 }
