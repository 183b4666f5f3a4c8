package console

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/oncemill/oncemill/internal/ops/display"
	"github.com/oncemill/oncemill/internal/ops/inspect"
)

type traceView struct {
	inspect.Trace
	// Trimmed is the id without the spaces that a paste may have brought, if it has any.
	Trimmed display.Text
	Replay  string
	// Deeper is the same trace with more outputs, if a greater depth is allowed.
	Deeper string
}

// ownLabel names the console's own database beside those of Config.Others.
const ownLabel = "this service"

func traceQuery(bizID display.Text) url.Values { return url.Values{"id": {bizID.String()}} }

func traceLink(bizID display.Text) string { return link("trace", traceQuery(bizID)) }

func (c *Console) trace(w http.ResponseWriter, r *http.Request, query url.Values) (err error) {
	id := typed(query.Get("id"))
	// A trace has several rounds, so a database that hangs must leave the others most of the time.
	opts := inspect.TraceOptions{Depth: inspect.DefaultDepth, Quick: true, Patience: c.cfg.QueryTimeout / 5}
	if query.Has("depth") {
		if opts.Depth, err = strconv.Atoi(query.Get("depth")); err != nil {
			return badRequest(errors.New("the depth is not a number"))
		}
	}
	if err := errors.Join(inspect.CheckBizID(id), inspect.CheckDepth(opts.Depth)); err != nil {
		return badRequest(err)
	}
	sources := []inspect.Source{{Label: ownLabel, Store: c.store}}
	for _, other := range c.others {
		sources = append(sources, inspect.Source{Label: other.label, Store: inspect.Of(other.engine)})
	}
	v := traceView{Replay: link("replay", traceQuery(display.Text(id)))}
	if trimmed := strings.TrimSpace(id); trimmed != id {
		v.Trimmed = display.Text(trimmed)
	}
	if err := c.query(r.Context(), func(ctx context.Context) (err error) {
		v.Trace, err = inspect.TraceAcross(ctx, sources, id, opts)
		return err
	}); err != nil {
		return err
	}
	if opts.Depth < inspect.MaxDepth {
		v.Deeper = link("trace", url.Values{"id": {shown(id)}, "depth": {strconv.Itoa(inspect.MaxDepth)}})
	}
	return c.render(w, http.StatusOK, page{Name: "trace", Title: shown(id), Search: shown(id), Notice: notice(query), Body: v})
}
