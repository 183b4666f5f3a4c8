package console

import (
	"context"
	"encoding/hex"
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/oncemill/oncemill/internal/ops/kept"
	"github.com/oncemill/oncemill/internal/tables"
	"github.com/oncemill/oncemill/internal/wire"
)

// job is one confirmed change, which outlasts its request. It lives only in this process.
// Safety does not depend on that: each message is changed in a transaction of its own, and
// only in the version that was counted. So a job may be cut off at any point, and two
// consoles may run the same one.
type job struct {
	id     string
	action *action
	chosen kept.Selection
	cancel context.CancelFunc
	done   chan struct{}

	mu      sync.Mutex
	result  kept.Result
	ended   bool
	stopped bool
}

func (j *job) state() (result kept.Result, ended bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.result, j.ended
}

// stop ends the job after its present message.
func (j *job) stop() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.stopped = j.stopped || !j.ended
	j.cancel()
}

func (j *job) hasEnded() bool {
	_, ended := j.state()
	return ended
}

// jobs holds the running jobs, and the latest that have ended.
type jobs struct {
	mu  sync.Mutex
	all []*job
}

const maxJobs = 32

var errTooManyJobs = errors.New("this console is busy with other changes, so nothing was changed: try again when one has ended")

func jobID(parts ...string) string {
	return hex.EncodeToString(wire.Sum([]byte(strings.Join(parts, " ")))[:12])
}

// find returns nil if this process does not know the job.
func (js *jobs) find(id string) *job {
	js.mu.Lock()
	defer js.mu.Unlock()
	return js.findLocked(id)
}

func (js *jobs) findLocked(id string) *job {
	if i := slices.IndexFunc(js.all, func(j *job) bool { return j.id == id }); i >= 0 {
		return js.all[i]
	}
	return nil
}

// startJob returns the job with this id, and starts it if there is none.
func (c *Console) startJob(r *http.Request, id string, a *action, chosen kept.Selection) (*job, error) {
	js := &c.jobs
	js.mu.Lock()
	defer js.mu.Unlock()
	if j := js.findLocked(id); j != nil {
		return j, nil
	}
	if len(js.all) == maxJobs {
		// A few ticked messages must not push out the report of a large change.
		i := slices.IndexFunc(js.all, func(j *job) bool { return len(j.chosen.Refs) <= pageSize && j.hasEnded() })
		if i < 0 {
			i = slices.IndexFunc(js.all, (*job).hasEnded)
		}
		if i < 0 {
			return nil, errTooManyJobs
		}
		js.all = slices.Delete(js.all, i, i+1)
	}
	ctx, cancel := context.WithCancel(context.WithoutCancel(r.Context())) // which keeps the person's name
	j := &job{id: id, action: a, chosen: chosen, cancel: cancel, done: make(chan struct{})}
	js.all = append(js.all, j)
	go c.runJob(ctx, j, r.RemoteAddr)
	return j, nil
}

func (c *Console) runJob(ctx context.Context, j *job, client string) {
	defer close(j.done)
	defer j.cancel()
	result := c.kept.DoAll(ctx, j.chosen, kept.Bulk{
		Action: j.action.do, SkipOutOfTurn: true,
		// Each message takes its own turn, so pages are served in between. Stopping lets
		// it finish, because a cancelled commit would have no known outcome.
		Around: func(ctx context.Context, work func(context.Context) error) error {
			return c.query(context.WithoutCancel(ctx), work)
		},
		Progress: func(ref tables.Ref, err error, soFar kept.Result) {
			if err == nil {
				c.logger.Info("the console changed a parked message", "change", j.action.past, "ref", ref.String(), "client", client)
			}
			j.mu.Lock()
			defer j.mu.Unlock()
			j.result = soFar
		},
	})
	if len(result.Failed) > 0 {
		c.logger.Warn("the console could not change some messages", "change", j.action.name,
			"failed", len(result.Failed), "untried", len(result.Untried), "first", result.Failed[0].Ref.String(), "error", result.Failed[0].Err)
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.result, j.ended = result, true
}
