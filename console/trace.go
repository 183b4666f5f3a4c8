package console

import (
	"context"
	"net/http"
	"net/url"
	"strings"

	"github.com/oncemill/oncemill/internal/inspect"
	"github.com/oncemill/oncemill/internal/plain"
)

type traceView struct {
	inspect.Trace
	// Trimmed is the id without the spaces that a paste may have brought, if it has any.
	Trimmed plain.Text
	Replay  string
}

func traceQuery(bizID plain.Text) url.Values { return url.Values{"id": {bizID.String()}} }

func traceLink(bizID plain.Text) string { return link("trace", traceQuery(bizID)) }

func (c *Console) trace(w http.ResponseWriter, r *http.Request, query url.Values) error {
	id := typed(query.Get("id"))
	if err := inspect.CheckBizID(id); err != nil {
		return badRequest(err)
	}
	v := traceView{Replay: link("replay", traceQuery(plain.Text(id)))}
	if trimmed := strings.TrimSpace(id); trimmed != id {
		v.Trimmed = plain.Text(trimmed)
	}
	if err := c.query(r.Context(), func(ctx context.Context) (err error) {
		v.Trace, err = c.store.Trace(ctx, id)
		return err
	}); err != nil {
		return err
	}
	return c.render(w, http.StatusOK, page{Name: "trace", Title: shown(id), Search: shown(id), Notice: notice(query), Body: v})
}
