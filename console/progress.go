package console

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/oncemill/oncemill/internal/ops/display"
	"github.com/oncemill/oncemill/internal/ops/kept"
	"github.com/oncemill/oncemill/internal/tables"
)

// maxFailuresShown bounds the failures that a progress page names.
const maxFailuresShown = 100

type progressView struct {
	Action string
	Total  int64
	// Known is set if this process has the job. The fields up to MoreFailures come from it.
	Known, Ended, Stopped bool
	kept.Result
	Failures                        []failureView
	FailedCount, Left, MoreFailures int64
	// Now is nil if the database was not asked, or gave Unread.
	Now    *remaining
	Unread display.Text
	// NotStopped is set after a request to stop has reached a console that does not have the job.
	NotStopped bool
	Refreshing bool
	// Addresses.
	Stop, Still, Live, Again, List string
}

type failureView struct {
	Ref   tables.Ref
	Error display.Text
}

// remaining is what the database has of a change's messages.
type remaining struct{ Replaying, Idle, Gone int64 }

func (c *Console) progress(w http.ResponseWriter, r *http.Request, query url.Values) error {
	a, err := parseAction(query.Get("action"))
	if err != nil {
		return err
	}
	s, err := a.scope(query)
	if err != nil {
		return err
	}
	v := progressView{Action: a.name, NotStopped: query.Has("notstopped")}
	if v.Total, err = strconv.ParseInt(query.Get("total"), 10, 64); err != nil || v.Total < 0 {
		return badRequest(errors.New("the address lacks the number of messages"))
	}
	j := c.jobs.find(query.Get("job"))
	if j != nil && j.action != a {
		j = nil
	}
	if j != nil {
		v.describe(j)
	}
	// A replay has only begun when its job ends. While a job runs, its own counts are enough.
	if j == nil || (v.Ended && a != discardAction && a != parkAction) {
		if v.Now, err = c.remaining(r.Context(), s, j, v.Total); err != nil {
			v.Unread = display.Text(err.Error())
		}
	}

	here := []string{"action", a.name, "job", query.Get("job"), "total", strconv.FormatInt(v.Total, 10)}
	v.Stop, v.Live, v.Still = s.link("stop", here...), s.link("progress", here...), s.link("progress", append(here, "still", "1")...)
	s.Idle, s.Filter.After = a == replayAction, tables.Ref{}
	v.Again, v.List = s.link("confirm", "action", a.name), s.list(nil)
	if seconds := v.refreshAfter(); seconds > 0 && !query.Has("still") {
		v.Refreshing = true
		w.Header().Set("Refresh", strconv.Itoa(seconds))
	} else if seconds == 0 {
		v.Live = ""
	}
	title := strings.Replace(a.label(display.Count(v.Total, "message")), " now", "", 1)
	return c.render(w, http.StatusOK, page{Name: "progress", Title: title, Body: v})
}

func (v *progressView) describe(j *job) {
	j.mu.Lock()
	v.Result, v.Ended, v.Stopped = j.result, j.ended, j.stopped
	j.mu.Unlock()
	v.Known, v.Total = true, int64(len(j.chosen.Refs))
	for _, f := range v.Failed[:min(len(v.Failed), maxFailuresShown)] {
		v.Failures = append(v.Failures, failureView{f.Ref, display.Text(strings.TrimPrefix(f.Err.Error(), "oncemill: "))})
	}
	v.FailedCount, v.MoreFailures, v.Left = int64(len(v.Failed)), int64(len(v.Failed)-len(v.Failures)), v.Total-v.Tried()
}

// refreshAfter returns 0 if nothing more is expected to happen.
func (v *progressView) refreshAfter() (seconds int) {
	switch {
	case v.Known && !v.Ended:
		return 1
	case v.Unread != "" || (v.Now != nil && (v.Now.Replaying > 0 || (!v.Known && v.Now.Idle > 0))):
		return 3
	}
	return 0
}

// remaining is exact if j is not nil. Otherwise the list of messages is not known, and it
// counts those that match the filter and are no newer than the newest that was confirmed.
func (c *Console) remaining(ctx context.Context, s scope, j *job, total int64) (*remaining, error) {
	search := s.search()
	if search.Idle = false; j != nil {
		search.Group, search.Text = "", "" // a replay may have failed with another error
	}
	var found kept.Found
	if err := c.query(ctx, func(ctx context.Context) (err error) {
		found, err = c.kept.Find(ctx, search)
		return err
	}); err != nil {
		return nil, err
	}
	var now remaining
	for _, m := range found.Matches {
		if j != nil {
			if _, confirmed := j.chosen.Versions[m.Ref]; !confirmed {
				continue
			}
		}
		if m.Replaying {
			now.Replaying++
		} else {
			now.Idle++
		}
	}
	now.Gone = max(total-now.Replaying-now.Idle, 0)
	return &now, nil
}

func (c *Console) stopJob(w http.ResponseWriter, _ *http.Request, query url.Values) error {
	if j := c.jobs.find(query.Get("job")); j == nil {
		query.Set("notstopped", "1")
	} else {
		j.stop()
	}
	redirect(w, link("progress", query))
	return nil
}
