package engine

// LeakError is never returned. It goes with package deadletter.
type LeakError struct {
	error
	Unclaimed bool
}

// ErrStranded is [ErrCommittedEarly]. It goes with package deadletter.
var ErrStranded = ErrCommittedEarly
