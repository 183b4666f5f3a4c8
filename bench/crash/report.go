//go:build linux

package main

import (
	"context"
	"errors"
	"math"
	"sync/atomic"
	"time"
)

// report is the last line of output. Every figure in it is counted.
type report struct {
	// Orders is how many the producers committed, and Submissions adds the repeats.
	Orders      int64 `json:"orders"`
	Submissions int64 `json:"submissions"`
	RolledBack  int64 `json:"rolled_back"`
	// Deliveries is how often a message reached either handler's guard.
	Deliveries int64 `json:"deliveries"`
	// Commits is how many transactions the handlers committed, which shows how well they share them.
	Commits int64 `json:"commits"`
	// Kills counts the workers that died of SIGKILL.
	Kills int64 `json:"kills"`
	findings
	// Crashes counts the workers that ended by themselves, as with a panic, but not by a fatal order.
	Crashes int64 `json:"crashes"`
	// Failovers counts the new leaders that a cluster elected, and Resumes how often the run was taken up again.
	Failovers int64 `json:"failovers"`
	Resumes   int64 `json:"resumes"`
	// LongestStall is the longest time for which the oldest unfinished order stayed the same. LongestResume
	// leaves out the time until a new leader was elected, and Stalled says that it passed -resume-within.
	LongestStall  float64 `json:"longest_stall_seconds"`
	LongestResume float64 `json:"longest_resume_seconds"`
	Stalled       bool    `json:"stalled"`
	// Finished is false if the run stood still, or a fault could not be caused.
	Finished bool `json:"finished"`
	// Ordered is false if the broker's settings promise no order, or it was wiped, so none was audited.
	Ordered bool `json:"ordered"`

	Planted scenario `json:"planted"`
	Seen    evidence `json:"seen"`
	// Missed names what was planted and did not come about.
	Missed []string `json:"missed"`
	Move   *moved   `json:"move,omitempty"`
	Wipe   *wiped   `json:"wipe,omitempty"`

	Broker    string `json:"broker"`
	DB        string `json:"db"`
	Guard     string `json:"guard"`
	Cache     string `json:"cache"`
	CacheHits int64  `json:"cache_hits"`
	Ship      int    `json:"ship"`
	Seed      uint64 `json:"seed"`

	// Elapsed runs from the first worker's start until the last message is handled.
	Elapsed      float64 `json:"elapsed_seconds"`
	PerOrder     float64 `json:"microseconds_per_order"`
	AuditSeconds float64 `json:"audit_seconds"`
	// Faults counts those that were seen to take effect, by kind.
	Faults map[string]int `json:"faults"`
	// By role: the largest of any one process, and the sum over all.
	PeakRSS map[role]float64 `json:"peak_rss_mb"`
	CPU     map[role]float64 `json:"cpu_seconds"`
}

func (r *report) violated() bool { return r.findings != findings{} || r.Crashes > 0 || r.Stalled }

// report audits a run whose workers have been stopped.
func (r *run) report(ctx context.Context, finished bool) (*report, error) {
	rep := &report{
		RolledBack: r.board.rolledBack.Load(), Deliveries: r.board.deliveries.Load(), CacheHits: r.board.cacheHits.Load(),
		Commits: r.board.commits.Load(), Kills: r.board.kills.Load(), Crashes: r.board.crashes.Load(), Finished: finished,
		Failovers: r.board.failovers.Load(), Resumes: r.board.resumes.Load(),
		LongestStall: seconds(&r.board.longestStall), LongestResume: seconds(&r.board.longestResume),
		Stalled: r.opts.failover && time.Duration(r.board.longestResume.Load()) > r.opts.resumeWithin,
		Ordered: promisesOrder(r.broker) && (r.moveTo == nil || promisesOrder(r.moveTo)) && !r.opts.wipeBroker,
		Broker:  r.broker.Scheme, DB: r.dbKind, Guard: r.opts.guard, Cache: r.opts.cache, Ship: r.opts.ship, Seed: r.opts.seed,
		Elapsed: seconds(&r.board.elapsed), Faults: r.fired, PeakRSS: map[role]float64{}, CPU: map[role]float64{},
	}
	rep.Planted, rep.Seen = r.opts.planted, evidence{
		Failures: r.board.failures.Load(), Exits: r.board.exits.Load(), PeakWaiting: r.board.peakWaiting.Load(),
		FlakyWaited: r.board.flakyWaited.Load(), WaitedBehind: r.board.waitedBehind.Load(),
		BreakerOpened: r.board.slowed.Load(), BreakerClosed: r.board.resumed.Load(),
	}
	rep.Missed = rep.Seen.missed(rep.Planted)
	if rep.Cache != "" && rep.Cache != cacheMemory {
		rep.Cache = "redis" // the URL may hold a password
	}
	for slot := range workers {
		role := roleOf(slot)
		rep.PeakRSS[role] = max(rep.PeakRSS[role], tenths(float64(r.board.slots[slot].peakKiB.Load())*1024/1e6))
		rep.CPU[role] = tenths(rep.CPU[role] + seconds(&r.board.slots[slot].cpu))
	}
	start := time.Now()
	var errs [5]error
	rep.findings, errs[0] = audit(ctx, r.db, r.names, rep.Ordered)
	rep.Orders, errs[1] = count(ctx, r.db, "SELECT COUNT(*) FROM "+r.names.orders())
	rep.Submissions, errs[2] = count(ctx, r.db, "SELECT SUM(submitted) FROM "+r.names.progress())
	rep.Seen.Letters, errs[3] = count(ctx, r.db, "SELECT COUNT(*) FROM "+r.names.deadLetters())
	if r.moveTo != nil {
		rep.Move, rep.Strayed, errs[4] = r.auditMove(ctx)
	}
	if err := errors.Join(errs[:]...); err != nil {
		return nil, err
	}
	if rep.Move != nil {
		rep.Missed = append(rep.Missed, rep.Move.missed()...)
	}
	if r.opts.wipeBroker {
		if rep.Wipe = &r.wiped; r.wiped.Missing == 0 {
			rep.Missed = append(rep.Missed, "the wipe destroyed no message")
		}
	}
	rep.PerOrder = tenths(float64(time.Duration(r.board.elapsed.Load()).Microseconds()) / float64(max(rep.Orders, 1)))
	rep.AuditSeconds = tenths(time.Since(start).Seconds())
	return rep, nil
}

func seconds(duration *atomic.Int64) float64 { return tenths(time.Duration(duration.Load()).Seconds()) }

func tenths(x float64) float64 { return math.Round(x*10) / 10 }
