package grouping

import "time"

const (
	// maxSlots is how many of a handler's groups may be open at once.
	maxSlots = 4
	// patience is how long one handler may keep a group waiting.
	patience = 500 * time.Millisecond
	// claimPatience is longer: a claim may be slow only because the database is
	// busy, and a transaction per member would make it busier.
	claimPatience = 2 * time.Second
	// Groups that have clashed stay in one slot for this many commits, and for
	// longer after each further clash.
	firstCooldown, maxCooldown = 256, 1 << 16
)

// pacer decides how large a handler's groups are and how many run at once.
type pacer struct {
	maxSize int
	// size is 1 while grouping does more harm than good.
	size int
	// slots is how many groups may be open at once.
	slots int
	// cooldown counts down the commits until the slots reopen.
	cooldown, lastCooldown int
	// warm is set once a message has been applied.
	warm bool
	// disabled is set for good once a handler has committed part of a transaction.
	disabled bool
}

// newPacer starts with groups of one message, so that a handler which
// always ends its own transaction is found out before it has neighbours.
func newPacer(maxSize int) pacer { return pacer{maxSize: maxSize, size: 1, slots: maxSlots} }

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
	if p.cooldown = max(p.cooldown-1, 0); p.cooldown == 0 {
		p.slots = maxSlots
	}
}

// foundOnlyRepeats notes a transaction that found only duplicates. A backlog of those
// must not keep groups at their first size.
func (p *pacer) foundOnlyRepeats() {
	if !p.warm {
		p.size = min(2*p.size, p.maxSize)
	}
}

// clashed notes a deadlock, or a wait that may have been one. Groups of this
// process stop clashing in one slot; those of several only by being smaller.
func (p *pacer) clashed() {
	if p.cooldown > 0 {
		p.size = max(p.size/2, 1)
	} else {
		p.lastCooldown = min(max(4*p.lastCooldown, firstCooldown), maxCooldown)
	}
	p.slots, p.cooldown = 1, p.lastCooldown
}

// bypass reports whether messages should run alone, with no slots to limit them.
func (p *pacer) bypass() bool { return p.disabled || (p.warm && p.size == 1) }
