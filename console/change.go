package console

// A change to messages has up to three steps:
//
//  1. GET confirm counts them. Its form holds the id and the version of each.
//  2. The POST starts a job on exactly those, and redirects.
//  3. GET progress follows the job.
//
// A POST never answers with a page, so neither Back nor a reload can repeat it.

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/oncemill/oncemill/internal/ops/display"
	"github.com/oncemill/oncemill/internal/ops/inspect"
	"github.com/oncemill/oncemill/internal/ops/kept"
	"github.com/oncemill/oncemill/internal/tables"
)

// maxConfirmationBytes has room for [kept.MaxEncoded] messages.
const maxConfirmationBytes = 8 << 20

// previewRows is how many messages the confirmation of a group or a filter shows.
const previewRows = 5

type confirmView struct {
	Question, Explanation, Button string
	Danger                        bool
	Total, Replaying, StandIns    int64
	StandInRisk                   string
	Groups                        []groupView
	MoreGroups                    int64
	Messages                      []inspect.Parked
	// Chosen is the encoded selection. Ticket tells this confirmation from a later one of the same messages.
	Chosen, Ticket string
	// Addresses.
	Action, Back string
}

func (c *Console) confirm(w http.ResponseWriter, r *http.Request, query url.Values) error {
	if !c.cfg.AllowChanges {
		return refuse(http.StatusForbidden, "This console is read-only.")
	}
	a, err := parseAction(query.Get("action"))
	if err != nil {
		return err
	}
	s, err := a.scope(query)
	if err != nil {
		return err
	}
	v := confirmView{Explanation: a.explanation, Danger: a.final, StandInRisk: kept.StandInRisk, Ticket: rand.Text(), Back: s.back(nil)}
	var found kept.Found
	if err := c.query(r.Context(), func(ctx context.Context) (err error) {
		if found, err = c.kept.Find(ctx, s.search()); err == nil {
			v.Messages, err = c.rows(ctx, found.Matches[:min(len(found.Matches), max(previewRows, len(s.Refs)))])
		}
		return err
	}); err != nil {
		return err
	}
	if len(found.Matches) > kept.MaxEncoded {
		return badRequest(fmt.Errorf("one change takes up to %s: narrow the filter, or use the command line", display.Count(kept.MaxEncoded, "message")))
	}
	chosen := found.Selection()
	v.Total, v.Replaying, v.Chosen = int64(len(chosen.Refs)), found.Replaying, chosen.Encode()
	if a != discardAction {
		v.StandIns = int64(len(chosen.StandIns))
	}
	if len(s.Refs) == 0 {
		shown := min(len(found.Groups), groupsPerPage)
		v.Groups, v.MoreGroups, s.UpTo = groupViews(s, found.Groups[:shown]), int64(len(found.Groups)-shown), newestOf(found.Matches)
	}
	v.Question, v.Button = fmt.Sprintf(a.question, display.Count(v.Total, "message")), a.label(display.Number(v.Total))
	v.Action = s.link(a.name, "counted", "1")
	return c.render(w, http.StatusOK, page{Name: "confirm", Title: v.Question, Body: v})
}

// newestOf returns the first match of each source.
func newestOf(newestFirst []kept.Match) (refs []tables.Ref) {
	for _, m := range newestFirst {
		if len(refs) == 0 || refs[len(refs)-1].Source != m.Ref.Source {
			refs = append(refs, m.Ref)
		}
	}
	return refs
}

// post takes a form that names ticked messages, or the form of a confirmation.
func (a *action) post(c *Console, w http.ResponseWriter, r *http.Request, query url.Values) error {
	limit := int64(maxRequestBytes)
	if query.Has("counted") {
		limit = maxConfirmationBytes
	}
	if err := parseForm(w, r, limit); err != nil {
		return err
	}
	s, err := a.scope(query)
	if err != nil {
		return err
	}
	if !query.Has("counted") {
		return c.changeTicked(w, r, a, s)
	}
	encoded := r.PostForm.Get("chosen")
	chosen, err := kept.DecodeSelection(encoded)
	if err != nil {
		return badRequest(err)
	}
	if err := a.check(chosen.Refs); err != nil {
		return err
	}
	return c.change(w, r, a, s, chosen, jobID(a.name, r.PostForm.Get("ticket"), encoded))
}

// check refuses messages that the action is not for.
func (a *action) check(refs []tables.Ref) error {
	if i := slices.IndexFunc(refs, func(ref tables.Ref) bool { return (ref.Source == tables.FromWaiting) != a.onWaiting }); i >= 0 {
		return badRequest(fmt.Errorf("%s is not for %s", a.name, refs[i]))
	}
	return nil
}

// changeTicked asks first if the action is final, or if a letter has no usable id and so can be applied twice.
func (c *Console) changeTicked(w http.ResponseWriter, r *http.Request, a *action, s scope) (err error) {
	if s.Refs, err = parseRefs(r.PostForm["ref"]); err != nil {
		return err
	}
	if len(s.Refs) == 0 {
		redirect(w, s.back(url.Values{"unticked": {"1"}}))
		return nil
	}
	if err := a.check(s.Refs); err != nil {
		return err
	}
	var found kept.Found
	if err := c.query(r.Context(), func(ctx context.Context) (err error) {
		found, err = c.kept.Find(ctx, s.search())
		return err
	}); err != nil {
		return err
	}
	chosen := found.Selection()
	if (a.final || len(chosen.StandIns) > 0) && r.PostForm.Get("confirm") != "yes" {
		redirect(w, s.link("confirm", "action", a.name))
		return nil
	}
	for _, ref := range s.Refs {
		if _, there := chosen.Versions[ref]; !there {
			// No message has this version, so it is counted as gone, and left alone if it comes back.
			chosen.Refs, chosen.Versions[ref] = append(chosen.Refs, ref), -1
		}
	}
	return c.change(w, r, a, s, chosen, jobID(rand.Text()))
}

// change starts a job, unless this is a second click. A few ticked messages are waited
// for, and need no progress page if all goes well.
func (c *Console) change(w http.ResponseWriter, r *http.Request, a *action, s scope, chosen kept.Selection, id string) error {
	j, err := c.startJob(r, id, a, chosen)
	if errors.Is(err, errTooManyJobs) {
		return refuse(http.StatusTooManyRequests, err.Error())
	}
	if len(s.Refs) > 0 {
		select {
		case <-j.done:
		case <-r.Context().Done():
		case <-time.After(c.cfg.QueryTimeout):
		}
		if result, ended := j.state(); ended && result.Changed+result.Gone+result.Skipped == int64(len(chosen.Refs)) {
			counts := url.Values{}
			for name, n := range map[string]int64{a.past: result.Changed, "gone": result.Gone, "skipped": result.Skipped} {
				if n > 0 {
					counts.Set(name, strconv.FormatInt(n, 10))
				}
			}
			redirect(w, s.back(counts))
			return nil
		}
	}
	redirect(w, s.link("progress", "action", a.name, "job", id, "total", strconv.Itoa(len(chosen.Refs))))
	return nil
}
