package console

import (
	"context"
	"fmt"
	"net/http"
	"net/url"

	"github.com/oncemill/oncemill/internal/ops/inspect"
	"github.com/oncemill/oncemill/internal/tables"
)

const pageSize = 50

type deadView struct {
	Messages []inspect.Parked
	Filter   url.Values
	// Addresses. Newest and Older are empty if there is no such page.
	Newest, Older, Replay, Discard string
}

func (c *Console) dead(w http.ResponseWriter, r *http.Request, query url.Values) error {
	f, err := parseFilter(query)
	if err != nil {
		return badRequest(err)
	}
	var list inspect.Page
	if err := c.query(r.Context(), func(ctx context.Context) (err error) {
		list, err = c.store.List(ctx, f, pageSize)
		return err
	}); err != nil {
		return err
	}
	here := filterQuery(f)
	v := deadView{Messages: list.Messages, Filter: here, Replay: link("replay", here), Discard: link("discard", here)}
	after := func(ref tables.Ref) string {
		f := f
		f.After = ref
		return link("dead", filterQuery(f))
	}
	if f.After.ID != 0 {
		v.Newest = after(tables.Ref{})
	}
	if list.Next.ID != 0 {
		v.Older = after(list.Next)
	}
	return c.render(w, http.StatusOK, page{Name: "dead", Title: "Dead letters", Notice: notice(query), Body: v})
}

func parseFilter(query url.Values) (f tables.Filter, err error) {
	f = tables.Filter{
		Source: tables.Source(query.Get("source")), NewestFirst: true,
		BizID: typed(query.Get("bizId")), Consumer: typed(query.Get("consumer")), Topic: typed(query.Get("topic")), Error: typed(query.Get("error")),
	}
	if f.Source != "" && f.Source != tables.FromConsumer && f.Source != tables.FromOutbox {
		return f, fmt.Errorf("the source is %.40q, and must be %s or %s", string(f.Source), tables.FromConsumer, tables.FromOutbox)
	}
	if after := query.Get("after"); after != "" {
		f.After, err = tables.ParseRef(after)
	}
	return f, err
}

func filterQuery(f tables.Filter) url.Values {
	query := url.Values{}
	for name, value := range map[string]string{"source": string(f.Source), "bizId": f.BizID, "consumer": f.Consumer, "topic": f.Topic, "error": f.Error} {
		if value != "" {
			query.Set(name, shown(value))
		}
	}
	if f.After.ID != 0 {
		query.Set("after", f.After.String())
	}
	return query
}
