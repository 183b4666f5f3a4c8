// Package leasing states what a lease needs from its backend, and has the SQL one.
package leasing

import (
	"context"
	"log/slog"
	"time"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/engine"
)

// Request is one try at leasing a key.
type Request struct {
	Key oncemill.Key
	// Digest is the key's SHA-256.
	Digest []byte
	// Fingerprint is stored when the key is marked done.
	Fingerprint []byte
	// Matches reports whether a stored fingerprint is that of the request's content.
	Matches func(first []byte) bool
	// Holder is random, and never 0.
	Holder int64
	// TTL is how long the lease lasts unless it is renewed. Retention is how long
	// the key's entry is kept after that, or after it is done.
	TTL, Retention time.Duration
	// KeepUnfinished, if it is longer, replaces Retention until the key is done. Only a
	// [Transactional] backend heeds it.
	KeepUnfinished time.Duration
}

// State is the answer to a request.
type State int

const (
	// Busy means that another holder has the key.
	Busy State = iota
	// Acquired means that the request has it.
	Acquired
	// Done means that a holder finished the key's work.
	Done
	// Mismatch means that the key's effect was made for a message with other content.
	Mismatch
)

// Repeat judges a request on a key that is done. The first release stored no fingerprint.
func (r Request) Repeat(first []byte) State {
	if len(first) == 0 || r.Matches(first) {
		return Done
	}
	return Mismatch
}

// Grant is what comes with a lease.
type Grant struct {
	// Fence is higher than any that the key had before.
	Fence int64
	// FirstDigest is set if the operation was first tried under another consumer name, which has
	// since been merged into this one. A provider knows the operation by that digest.
	FirstDigest []byte
	// Answer is not nil if an earlier holder has made the effect, and left only the second step.
	Answer []byte
}

// Backend keeps leases by its own clock. Each method is atomic, and safe to
// repeat with the same request after a lost answer.
type Backend interface {
	// Acquire gives a grant only with [Acquired].
	Acquire(ctx context.Context, r Request) (State, Grant, error)
	// Renew and Finish report false if another holder has taken the key since.
	Renew(ctx context.Context, r Request) (bool, error)
	Finish(ctx context.Context, r Request) (bool, error)
	// Release frees the key, unless it is done or another's.
	Release(ctx context.Context, r Request) error
	// IsDone reports whether the key is done, whatever its content was.
	IsDone(ctx context.Context, r Request) (bool, error)
}

// Transactional is a backend whose leases are in the store, as a second step needs.
type Transactional interface {
	// KeepAnswer stores what the effect returned, for this holder and later ones. FinishIn is
	// Finish in a transaction. Both report false if another holder has taken the key since.
	KeepAnswer(ctx context.Context, r Request, answer []byte) (bool, error)
	FinishIn(ctx context.Context, tx *engine.Tx, r Request) (bool, error)
	// Sweep removes expired entries now and then. Finish and Release do that by themselves.
	Sweep(ctx context.Context)
}

// Parts is a backend and what comes with it.
type Parts struct {
	Backend
	// Retention is the default for this kind of backend.
	Retention time.Duration
	Logger    *slog.Logger
	// Observer may be nil.
	Observer oncemill.Observer
	// Store keeps waiting messages and dead letters. It may be nil.
	Store *engine.Engine
}

// Handle carries Parts through the public API without exposing them.
type Handle struct{ parts Parts }

// Wrap hides p.
func Wrap(p Parts) Handle { return Handle{p} }

// Unwrap returns what Wrap hid, or zero.
func (h Handle) Unwrap() Parts { return h.parts }
