//go:build linux

package main

import (
	"context"
	"time"

	"github.com/oncemill/oncemill/internal/backoff"
)

const waitingPoll = 250 * time.Millisecond

// scenario is the trouble that a run was asked to plant.
type scenario struct {
	Flaky   int `json:"flaky"`
	Bad     int `json:"bad"`
	Fatal   int `json:"fatal"`
	Outages int `json:"outages"`
}

// evidence is what was seen of a scenario. Without it, a run could pass by never meeting its trouble.
type evidence struct {
	// Failures counts the errors that handlers returned on purpose, and Exits the workers that a fatal order ended.
	Failures int64 `json:"failures"`
	Exits    int64 `json:"exits"`
	// These count the guard's events: a flaky order went to the waiting table, a message
	// went there behind an earlier one of its key, and a breaker opened or closed.
	FlakyWaited   int64 `json:"flaky_waited"`
	WaitedBehind  int64 `json:"waited_behind"`
	BreakerOpened int64 `json:"breaker_opened"`
	BreakerClosed int64 `json:"breaker_closed"`
	// These are read from the tables: the most waiting rows at one time, and the dead letters at the end.
	PeakWaiting int64 `json:"peak_waiting"`
	Letters     int64 `json:"letters"`
}

// missed names the parts of s of which there is no evidence. The audit itself looks for the dead letters.
func (e evidence) missed(s scenario) []string {
	missed := []string{}
	for _, check := range []struct {
		lacking bool
		what    string
	}{
		{s.Flaky > 0 && e.FlakyWaited == 0, "no flaky order went to the waiting table"},
		{s.Flaky > 0 && e.WaitedBehind == 0, "no message waited behind another"},
		{s.Flaky > 0 && e.PeakWaiting == 0, "no row was seen in the waiting table"},
		{e.BreakerOpened < int64(s.Outages), "an outage opened no breaker"},
		{e.Exits < int64(s.Fatal), "a fatal order ended no process"},
	} {
		if check.lacking {
			missed = append(missed, check.what)
		}
	}
	return missed
}

// watchWaiting keeps the peak of the waiting table's size until ctx ends.
func (r *run) watchWaiting(ctx context.Context) {
	for backoff.Sleep(ctx, waitingPoll) {
		// An error means that the database is being restarted.
		if n, err := count(ctx, r.db, "SELECT COUNT(*) FROM "+r.names.waiting()); err == nil {
			raise(&r.board.peakWaiting, n)
		}
	}
}
