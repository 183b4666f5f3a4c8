package engine

// Result is all that the engine has to say about a transaction, or about one record
// in it. Callers decide by Outcome, and need not look inside Err.
type Result struct {
	Outcome Outcome
	// Err is nil exactly if the outcome is Committed, Applied, Duplicate, Mismatch
	// or Voided. A failover cannot undo any of those five.
	Err error
	// Token is the transaction's if the outcome is [Unverified], and otherwise 0.
	Token int64
	// Records holds the outcome of each claim, in order, if the outcome is [Committed].
	Records []Outcome
}

// For returns the result of the i-th claim. A failure is shared by all of them.
func (r Result) For(i int) Result {
	switch {
	case r.Outcome != Committed:
		return r
	case r.Records[i] == CommittedEarly:
		return Result{Outcome: CommittedEarly, Err: ErrCommittedEarly}
	}
	return Result{Outcome: r.Records[i]}
}

// Outcome is what became of a transaction or a record. failure.go explains how the
// engine tells the first four apart.
type Outcome int

const (
	// Failed means that the work may be tried again: it has rolled back, or else it
	// has committed whole, and the next claim will find a duplicate. If the database
	// was at fault, the error wraps [oncemill.ErrUnavailable].
	Failed Outcome = iota
	// Unverified is a failure after which the database could not say whether a handler
	// had committed the transaction. Pass Token to [Claim.Remember] before trying again.
	Unverified
	// Leaked means that a handler ended the transaction without committing the record,
	// and that its later writes may have committed. Another try would double them.
	Leaked
	// CommittedEarly means that a handler committed the record before the work was
	// done. Another try would be skipped as a duplicate.
	CommittedEarly

	// Committed is the outcome of a transaction that succeeded. [Result.For] gives each
	// of its records one of the outcomes below, or CommittedEarly.
	Committed
	// Applied means that the key was new and its work has committed.
	Applied
	// Duplicate means that the key had been applied before.
	Duplicate
	// Mismatch means that the key had been applied before, with other content.
	Mismatch
	// Voided means that the key was closed without being applied.
	Voided
)

// Partial reports whether part of the work may have committed without the rest. No
// retry can mend that, so the message must be kept for a person to look at.
func (o Outcome) Partial() bool { return o == Leaked || o == CommittedEarly }
