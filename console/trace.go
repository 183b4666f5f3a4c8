package console

import (
	"context"
	"net/http"
	"net/url"
	"strings"

	"github.com/oncemill/oncemill/internal/ops/display"
	"github.com/oncemill/oncemill/internal/ops/inspect"
)

type traceView struct {
	inspect.Trace
	// Trimmed is the id without the spaces that a paste may have brought, if it has any.
	Trimmed display.Text
	Replay  string
}

func traceQuery(bizID display.Text) url.Values { return url.Values{"id": {bizID.String()}} }

func traceLink(bizID display.Text) string { return link("trace", traceQuery(bizID)) }

func (c *Console) trace(w http.ResponseWriter, r *http.Request, query url.Values) error {
	id := typed(query.Get("id"))
	if err := inspect.CheckBizID(id); err != nil {
		return badRequest(err)
	}
	v := traceView{Replay: link("replay", traceQuery(display.Text(id)))}
	if trimmed := strings.TrimSpace(id); trimmed != id {
		v.Trimmed = display.Text(trimmed)
	}
	if err := c.query(r.Context(), func(ctx context.Context) (err error) {
		v.Trace, err = c.store.Trace(ctx, id)
		return err
	}); err != nil {
		return err
	}
	return c.render(w, http.StatusOK, page{Name: "trace", Title: shown(id), Search: shown(id), Notice: notice(query), Body: v})
}
