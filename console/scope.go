package console

import (
	"fmt"
	"html/template"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/oncemill/oncemill/internal/ops/kept"
	"github.com/oncemill/oncemill/internal/tables"
)

// scope is the messages that a list, a confirmation or a progress page is about. All of it
// is in the page's address, so any console can answer a reload.
type scope struct {
	kept.Search
	// traced is the bizId whose trace a change returns to. If it is empty, it returns to the list.
	traced string
}

func parseScope(query url.Values) (s scope, err error) {
	s = scope{traced: query.Get("id"), Search: kept.Search{
		Filter: tables.Filter{
			Source: tables.Source(query.Get("source")), NewestFirst: true,
			BizID: typed(query.Get("bizId")), Consumer: typed(query.Get("consumer")), Topic: typed(query.Get("topic")),
		},
		Text: typedError(query.Get("error")), Group: query.Get("group"), Idle: query.Has("idle"),
	}}
	if !slices.Contains([]tables.Source{"", tables.FromConsumer, tables.FromOutbox, tables.FromWaiting}, s.Filter.Source) {
		return s, badRequest(fmt.Errorf("the source is %.40q, and must be %s or %s", string(s.Filter.Source), tables.FromConsumer, tables.FromOutbox))
	}
	if after := query.Get("after"); after != "" {
		if s.Filter.After, err = parseRef(after); err != nil {
			return s, badRequest(err)
		}
	}
	if s.Refs, err = parseRefs(query["ref"]); err == nil {
		s.UpTo, err = parseRefs(query["upto"])
	}
	return s, err
}

// typedError leaves the quotes on plain text, because errors quote values. [shown] quotes
// only what holds something else, so that is all that must be undone.
func typedError(s string) string {
	if raw, err := strconv.Unquote(s); err == nil && shown(raw) == s {
		return raw
	}
	return s
}

func parseRef(name string) (tables.Ref, error) {
	if strings.HasPrefix(name, "w") {
		return tables.ParseWaitingRef(name)
	}
	return tables.ParseRef(name)
}

func parseRefs(names []string) (refs []tables.Ref, _ error) {
	if len(names) > pageSize {
		return nil, badRequest(fmt.Errorf("select 1 to %d messages, not %d", pageSize, len(names)))
	}
	for _, name := range names {
		ref, err := parseRef(name)
		if err != nil {
			return nil, badRequest(err)
		}
		if !slices.Contains(refs, ref) {
			refs = append(refs, ref)
		}
	}
	return refs, nil
}

func (s scope) isWaiting() bool { return s.Filter.Source == tables.FromWaiting }

// search finds the scope's messages. If some were ticked, the filter only names the list to return to.
func (s scope) search() kept.Search {
	if len(s.Refs) == 0 {
		return s.Search
	}
	ticked := kept.Search{Refs: s.Refs, Filter: tables.Filter{NewestFirst: true}}
	if s.isWaiting() {
		ticked.Filter.Source = tables.FromWaiting
	}
	return ticked
}

func (s scope) query() url.Values {
	query, f := url.Values{}, s.Filter
	for name, value := range map[string]string{
		"source": string(f.Source), "bizId": shown(f.BizID), "consumer": shown(f.Consumer), "topic": shown(f.Topic),
		"error": shown(s.Text), "group": shown(s.Group), "id": s.traced,
	} {
		if value != "" {
			query.Set(name, value)
		}
	}
	if f.After.ID != 0 {
		query.Set("after", f.After.String())
	}
	if s.Idle {
		query.Set("idle", "1")
	}
	for name, refs := range map[string][]tables.Ref{"ref": s.Refs, "upto": s.UpTo} {
		for _, ref := range refs {
			query.Add(name, ref.String())
		}
	}
	return query
}

// link gives the address of a page about the scope. more is names and values in turn.
func (s scope) link(page string, more ...string) string {
	query := s.query()
	for i := 0; i < len(more); i += 2 {
		query.Set(more[i], more[i+1])
	}
	return link(page, query)
}

// list gives the address of the scope's list, with more added to its query.
func (s scope) list(more url.Values) string {
	page := "dead"
	if s.isWaiting() {
		page, s.Filter.Source = "waiting", ""
	}
	s.Refs, s.UpTo, s.Idle, s.traced = nil, nil, false, ""
	query := s.query()
	maps.Copy(query, more)
	return link(page, query)
}

// back gives the address of the page from which a change was asked for.
func (s scope) back(more url.Values) string {
	if s.traced == "" {
		return s.list(more)
	}
	query := url.Values{"id": {s.traced}}
	maps.Copy(query, more)
	return link("trace", query)
}

// of narrows the scope to one of its groups.
func (s scope) of(g *kept.Group) scope {
	s.Group, s.Filter.Source, s.Filter.After = g.ID, g.Source, tables.Ref{}
	if g.Source == tables.FromOutbox {
		s.Filter.Topic = g.Owner
	} else {
		s.Filter.Consumer = g.Owner
	}
	return s
}

// queryPart is what follows a page's name in a link.
func queryPart(query url.Values) template.URL {
	return template.URL(link("", query)) //nolint:gosec // link has escaped it
}
