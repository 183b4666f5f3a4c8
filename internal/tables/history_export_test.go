package tables

// LimitAttemptsTo is for a test that cannot wait for the real limit.
func (t *History) LimitAttemptsTo(newest int) {
	t.attempts.newest = newest
	t.attempts.added.Store(0)
}
