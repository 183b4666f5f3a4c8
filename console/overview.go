package console

import (
	"context"
	"net/http"
	"net/url"
	"strconv"

	"github.com/oncemill/oncemill/internal/ops/display"
	"github.com/oncemill/oncemill/internal/ops/inspect"
)

type overviewView struct {
	inspect.Backlog
	Waits        inspect.Waits
	PublishError display.Text
	// Failure stands in for the figures. The charts still show what led up to it.
	Failure display.Text
	Charts  []chart
	Live    bool
}

func (c *Console) overview(w http.ResponseWriter, r *http.Request, query url.Values) error {
	v, status := overviewView{Live: query.Has("live")}, http.StatusOK
	err := c.query(r.Context(), func(ctx context.Context) (err error) {
		if v.Backlog, err = c.store.Backlog(ctx); err == nil && v.Pending > 0 {
			v.PublishError, err = c.store.PublishError(ctx)
		}
		if err == nil {
			v.Waits, err = c.store.Waits(ctx)
		}
		return err
	})
	if err != nil {
		v.Failure, status = display.Text(err.Error()), http.StatusServiceUnavailable
	}
	v.Charts = c.history.charts()
	if v.Live {
		w.Header().Set("Refresh", strconv.Itoa(int(step.Seconds())))
	}
	return c.render(w, status, page{Name: "overview", Title: "Overview", Body: v})
}
