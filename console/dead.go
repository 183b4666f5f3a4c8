package console

import (
	"context"
	"errors"
	"html/template"
	"net/http"
	"net/url"
	"slices"
	"strconv"

	"github.com/oncemill/oncemill/internal/ops/display"
	"github.com/oncemill/oncemill/internal/ops/inspect"
	"github.com/oncemill/oncemill/internal/ops/kept"
	"github.com/oncemill/oncemill/internal/tables"
)

// What one page of a list shows.
const (
	pageSize      = 50
	groupsPerPage = 20
)

// listView is the page of dead letters, or that of waiting messages.
type listView struct {
	Waiting bool
	// Filter fills the form. Filtered is set if it has anything in it.
	Filter   url.Values
	Filtered bool
	// Total counts all that match, and From and To say which of them Messages are.
	Total, Replaying, From, To int64
	GroupCount                 int64
	Groups                     []groupView
	Messages                   []inspect.Parked
	// All is the actions on all that match.
	All []actionLink
	// Here is the query with which a change returns to this page.
	Here template.URL
	// Addresses, which are empty if there is no such page.
	Newest, Older, LargestGroups, MoreGroups string
}

type groupView struct {
	*kept.Group
	Owner, Kind display.Text
	// Example is the whole error of the newest message, if that says more than Kind.
	Example display.Text
	Erased  bool
	// List is the address of the group's messages.
	List    string
	Actions []actionLink
}

type actionLink struct {
	Label, Address string
	Danger         bool
}

func (c *Console) dead(w http.ResponseWriter, r *http.Request, query url.Values) error {
	if tables.Source(query.Get("source")) == tables.FromWaiting {
		return badRequest(errors.New("the source must be consumer or outbox: waiting messages have a page of their own"))
	}
	return c.list(w, r, query, page{Name: "dead", Title: "Dead letters"})
}

func (c *Console) waiting(w http.ResponseWriter, r *http.Request, query url.Values) error {
	query.Set("source", string(tables.FromWaiting))
	return c.list(w, r, query, page{Name: "waiting", Title: "Waiting messages"})
}

func (c *Console) list(w http.ResponseWriter, r *http.Request, query url.Values, p page) error {
	s, err := parseScope(query)
	if err != nil {
		return err
	}
	s.Refs, s.UpTo, s.Idle, s.traced = nil, nil, false, ""
	first := s
	first.Filter.After = tables.Ref{}
	v := listView{Waiting: s.isWaiting(), Filter: first.query(), Filtered: first.list(nil) != p.Name, Here: queryPart(s.query())}

	var found kept.Found
	var from, to int
	skip, _ := strconv.Atoi(query.Get("groups"))
	if err := c.query(r.Context(), func(ctx context.Context) (err error) {
		if found, err = c.kept.Find(ctx, s.Search); err != nil {
			return err
		}
		from = pageStart(found.Matches, s.Filter.After)
		to = min(from+pageSize, len(found.Matches))
		if v.Messages, err = c.rows(ctx, found.Matches[from:to]); err != nil {
			return err
		}
		if skip < 0 || skip >= len(found.Groups) {
			skip = 0
		}
		v.Groups = groupViews(first, found.Groups[skip:min(skip+groupsPerPage, len(found.Groups))])
		return c.addExamples(ctx, v.Groups)
	}); err != nil {
		return err
	}
	v.Total, v.Replaying, v.From, v.To = int64(len(found.Matches)), found.Replaying, int64(from+1), int64(to)
	if from > 0 {
		v.Newest = first.list(nil)
	}
	if to < len(found.Matches) {
		v.Older = first.list(url.Values{"after": {found.Matches[to-1].Ref.String()}})
	}
	if v.GroupCount = int64(len(found.Groups)); skip > 0 {
		v.LargestGroups = first.list(nil)
	}
	if end := skip + groupsPerPage; end < len(found.Groups) {
		v.MoreGroups = first.list(url.Values{"groups": {strconv.Itoa(end)}})
	}
	if c.cfg.AllowChanges {
		for i := range v.Groups {
			g := &v.Groups[i]
			g.Actions = actionLinks(first.of(g.Group), display.Number(g.Count), g.Erased)
		}
		if len(found.Groups) > 1 {
			v.All = actionLinks(first, "all "+display.Number(v.Total), false)
		}
	}
	p.Notice, p.Body = notice(query), v
	return c.render(w, http.StatusOK, p)
}

// pageStart returns the index of the first match that follows after. If none is left there,
// as when a person has cleared the last page, it gives the page that is now the last.
func pageStart(newestFirst []kept.Match, after tables.Ref) int {
	if after.ID == 0 {
		return 0
	}
	if i := slices.IndexFunc(newestFirst, func(m kept.Match) bool {
		if m.Ref.Source != after.Source {
			return after.Source == tables.FromOutbox // whose rows come first
		}
		return m.Ref.ID < after.ID
	}); i >= 0 {
		return i
	}
	return max(len(newestFirst)-1, 0) / pageSize * pageSize
}

// rows reads the matches for a table, the newest first. It leaves out any that has just gone.
func (c *Console) rows(ctx context.Context, matches []kept.Match) (rows []inspect.Parked, _ error) {
	for _, source := range [...]tables.Source{tables.FromOutbox, tables.FromConsumer, tables.FromWaiting} {
		var ids []int64
		for _, m := range matches {
			if m.Ref.Source == source {
				ids = append(ids, m.Ref.ID)
			}
		}
		if len(ids) == 0 {
			continue
		}
		list, err := c.store.List(ctx, tables.Filter{Source: source, NewestFirst: true}.Among(ids), len(ids))
		if err != nil {
			return nil, err
		}
		rows = append(rows, list.Messages...)
	}
	return rows, nil
}

func groupViews(s scope, groups []*kept.Group) []groupView {
	views := make([]groupView, len(groups))
	for i, g := range groups {
		views[i] = groupView{Group: g, Owner: display.Text(g.Owner), Kind: display.Text(g.Kind), Erased: g.Kind == tables.ErasedError, List: s.of(g).list(nil)}
	}
	return views
}

// addExamples gives each group a real error, which has the status codes and hosts that its kind leaves out.
func (c *Console) addExamples(ctx context.Context, groups []groupView) error {
	newest := make([]kept.Match, len(groups))
	for i, g := range groups {
		newest[i].Ref = g.Newest
	}
	rows, err := c.rows(ctx, newest)
	for _, row := range rows {
		if g := &groups[slices.Index(newest, kept.Match{Ref: row.Ref})]; row.Error != g.Kind {
			g.Example = row.Error
		}
	}
	return err
}

// actionLinks leads to the confirmation of each action on the scope. which words its size.
func actionLinks(s scope, which string, erased bool) []actionLink {
	offered := []*action{replayAction, discardAction}
	if s.isWaiting() {
		offered = []*action{runAction, parkAction}
	} else if erased {
		offered = offered[1:]
	}
	links := make([]actionLink, len(offered))
	for i, a := range offered {
		links[i] = actionLink{a.label(which) + "…", s.link("confirm", "action", a.name), a.final}
	}
	return links
}
