package console

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/oncemill/oncemill/internal/ops/display"
	"github.com/oncemill/oncemill/internal/ops/inspect"
	"github.com/oncemill/oncemill/internal/ops/kept"
	"github.com/oncemill/oncemill/internal/tables"
	"github.com/oncemill/oncemill/store"
)

// change is a request to replay or discard. Its form names the messages, and
// its query is that of the page to return to.
type change struct {
	refs      []tables.Ref
	confirmed bool
	backPage  string
	backQuery url.Values
}

func parseChange(w http.ResponseWriter, r *http.Request, query url.Values) (ch change, err error) {
	r.Body = http.MaxBytesReader(w, r.Body, maxRequestBytes)
	if err := r.ParseForm(); err != nil {
		return ch, badRequest(fmt.Errorf("the form is malformed, or over %d bytes: %w", maxRequestBytes, err))
	}
	names := r.PostForm["ref"]
	if len(names) == 0 || len(names) > pageSize {
		return ch, badRequest(fmt.Errorf("select 1 to %d messages, not %d", pageSize, len(names)))
	}
	for _, name := range names {
		ref, err := tables.ParseRef(name)
		if err != nil {
			return ch, badRequest(err)
		}
		if !slices.Contains(ch.refs, ref) {
			ch.refs = append(ch.refs, ref)
		}
	}
	// The list has the newest first. A confirmation shows the order in which they will be changed.
	slices.SortFunc(ch.refs, func(a, b tables.Ref) int { return cmp.Or(cmp.Compare(a.Source, b.Source), cmp.Compare(a.ID, b.ID)) })
	ch.confirmed = r.PostForm.Get("confirm") == "yes"
	if id := query.Get("id"); id != "" {
		ch.backPage, ch.backQuery = "trace", url.Values{"id": {id}}
		return ch, nil
	}
	f, err := parseFilter(query)
	if err != nil {
		return ch, badRequest(err)
	}
	ch.backPage, ch.backQuery = "dead", filterQuery(f)
	return ch, nil
}

// replay asks first if a letter has no usable id, since that one can be applied twice.
func (c *Console) replay(w http.ResponseWriter, r *http.Request, query url.Values) error {
	ch, err := parseChange(w, r, query)
	if err != nil {
		return err
	}
	messages, err := c.stillParked(r, ch.refs)
	if err != nil {
		return err
	}
	chosen := kept.NewSelection()
	for _, m := range messages {
		chosen.Add(m.Ref, string(m.BizID))
	}
	if len(chosen.StandIns) > 0 && !ch.confirmed {
		return c.confirm(w, ch, confirmView{Verb: "Replay", Question: "Replay without an id?", Warning: kept.StandInRisk, Messages: messages})
	}
	chosen.Refs = ch.refs // with those that have gone, so that the notice counts them
	return c.apply(w, r, ch, "replayed", kept.Replay, chosen)
}

// discard cannot be undone, so it first shows what would go.
func (c *Console) discard(w http.ResponseWriter, r *http.Request, query url.Values) error {
	ch, err := parseChange(w, r, query)
	if err != nil {
		return err
	}
	if ch.confirmed {
		return c.apply(w, r, ch, "discarded", kept.Discard, kept.Selection{Refs: ch.refs})
	}
	messages, err := c.stillParked(r, ch.refs)
	if err != nil {
		return err
	}
	if len(messages) == 0 {
		return store.ErrNotFound
	}
	return c.confirm(w, ch, confirmView{
		Verb: "Discard", Question: "Discard for good?", Messages: messages,
		Warning: "A discarded message is deleted, and cannot be replayed. Discarding an outbox row lets the later messages of its key go out without it.",
	})
}

func (c *Console) stillParked(r *http.Request, refs []tables.Ref) (messages []inspect.Parked, err error) {
	err = c.query(r.Context(), func(ctx context.Context) error {
		for _, ref := range refs {
			if m, err := c.store.Get(ctx, ref, 0); err == nil {
				messages = append(messages, m.Parked)
			} else if !errors.Is(err, store.ErrNotFound) {
				return err
			}
		}
		return nil
	})
	return messages, err
}

type confirmView struct {
	Verb, Question, Warning string
	Messages                []inspect.Parked
	// Addresses.
	Action, Back string
}

func (c *Console) confirm(w http.ResponseWriter, ch change, v confirmView) error {
	v.Action, v.Back = link(strings.ToLower(v.Verb), ch.backQuery), link(ch.backPage, ch.backQuery)
	return c.render(w, http.StatusOK, page{Name: "confirm", Title: v.Verb, Body: v})
}

// apply stops at the first failure. It redirects, so that a reload repeats nothing.
func (c *Console) apply(w http.ResponseWriter, r *http.Request, ch change, verb string, action kept.Action, chosen kept.Selection) error {
	logChange := func(ref tables.Ref, err error) {
		if err == nil {
			c.logger.Info("the console changed a parked message", "change", verb, "ref", ref.String(), "client", r.RemoteAddr)
		}
	}
	var result kept.Result
	if err := c.query(r.Context(), func(ctx context.Context) error {
		result = c.kept.DoAll(ctx, chosen, kept.Bulk{Action: action, MaxFailures: 1, Progress: logChange})
		switch {
		case len(result.Failed) > 0:
			return fmt.Errorf("stopped at %s: %w", result.Failed[0].Ref, result.Failed[0].Err)
		case len(result.Untried) > 0:
			return fmt.Errorf("stopped at %s: %w", result.Untried[0], ctx.Err())
		}
		return nil
	}); err != nil {
		return fmt.Errorf("%s %d of %d: %w", verb, result.Changed, len(ch.refs), err)
	}
	for name, n := range map[string]int64{verb: result.Changed, "gone": result.Gone} {
		if n > 0 {
			ch.backQuery.Set(name, strconv.FormatInt(n, 10))
		}
	}
	redirect(w, link(ch.backPage, ch.backQuery))
	return nil
}

// notice words the result that apply put in the address. It takes only numbers
// from there, so a link cannot make the page say anything else.
func notice(query url.Values) string {
	var sentences []string
	for _, result := range [...][2]string{
		{"replayed", "Replaying %s. Reload to follow."},
		{"discarded", "Discarded %s."},
		{"gone", "Skipped %s no longer parked."},
	} {
		if n, err := strconv.ParseInt(query.Get(result[0]), 10, 64); err == nil && n > 0 && n <= pageSize {
			sentences = append(sentences, fmt.Sprintf(result[1], display.Count(n, "message")))
		}
	}
	return strings.Join(sentences, " ")
}
