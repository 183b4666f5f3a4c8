package middleware

import "time"

const (
	// maxLanes is how many of a handler's groups may be open at once.
	maxLanes = 4
	// patience is how long one handler may keep a group waiting.
	patience = 500 * time.Millisecond
	// claimPatience is longer: a claim may be slow only because the database is
	// busy, and a transaction per member would make it busier.
	claimPatience = 2 * time.Second
	// Groups that have clashed stay in one lane for this many commits, and for
	// longer after each further clash.
	firstCalm, maxCalm = 256, 1 << 16
)

// pacer decides how large a handler's groups are and how many run at once.
type pacer struct {
	maxSize int
	// size is 1 while grouping does more harm than good.
	size  int
	lanes int
	// calm counts down the commits until the lanes reopen.
	calm, lastCalm int
	// warm is set once a message has been applied.
	warm bool
	// off is set for good once a handler has committed part of a transaction.
	off bool
}

// newPacer starts with groups of one message, so that a handler which
// always ends its own transaction is found out before it has neighbours.
func newPacer(maxSize int) pacer { return pacer{maxSize: maxSize, size: 1, lanes: maxLanes} }

// committed notes a transaction whose handlers took that long.
func (p *pacer) committed(took time.Duration) {
	switch {
	case took > patience:
		p.size = max(p.size/2, 1)
	case !p.warm:
		p.size = p.maxSize
	case took < patience/2:
		p.size = min(p.size+1+p.size/8, p.maxSize)
	}
	p.warm = true
	if p.calm = max(p.calm-1, 0); p.calm == 0 {
		p.lanes = maxLanes
	}
}

// skipped notes a transaction that found only duplicates. A backlog of those
// must not keep groups at their first size.
func (p *pacer) skipped() {
	if !p.warm {
		p.size = min(2*p.size, p.maxSize)
	}
}

// clashed notes a deadlock, or a wait that may have been one. Groups of this
// process stop clashing in one lane; those of several only by being smaller.
func (p *pacer) clashed() {
	if p.calm > 0 {
		p.size = max(p.size/2, 1)
	} else {
		p.lastCalm = min(max(4*p.lastCalm, firstCalm), maxCalm)
	}
	p.lanes, p.calm = 1, p.lastCalm
}

// bypass reports whether messages should run alone, with no lanes to limit them.
func (p *pacer) bypass() bool { return p.off || (p.warm && p.size == 1) }
