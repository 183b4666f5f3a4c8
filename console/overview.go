package console

import (
	"context"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/oncemill/oncemill/internal/ops/display"
	"github.com/oncemill/oncemill/internal/ops/doctor"
)

type overviewView struct {
	Verdict   verdict
	CheckedAt time.Time
	Consumers []consumerRow
	Topics    []topicRow
	// Incomplete is set if a database did not say which consumers and topics it has.
	Incomplete bool
	Charts     []chart
}

// overview has three forms. With ?live the page is only a header and a frame, and the
// frame, which is ?frame, reloads itself. So a reload never touches the search field.
func (c *Console) overview(w http.ResponseWriter, r *http.Request, query url.Values) error {
	h := w.Header()
	if query.Has("live") {
		h.Set("Content-Security-Policy", policy+"; frame-ancestors 'none'; frame-src 'self'")
		return c.render(w, http.StatusOK, page{Name: "live", Title: "Overview"})
	}
	var v overviewView
	var report doctor.Report
	var all []*doctor.Vitals
	if err := c.query(r.Context(), func(ctx context.Context) error {
		report, all = c.check(ctx)
		for _, vitals := range all {
			v.Consumers = append(v.Consumers, c.consumerRows(ctx, vitals, report)...)
			v.Topics = append(v.Topics, topicRows(vitals)...)
			v.Incomplete = v.Incomplete || vitals.Consumers.Err != nil || vitals.Outbox.Err != nil
		}
		v.CheckedAt = all[0].Now.Value
		return nil
	}); err != nil {
		// Other requests have kept the turns. The page is still drawn, so that a frame goes on reloading.
		report.Findings = []doctor.Finding{{Level: doctor.Fail, Kind: doctor.DatabaseDown, Unchecked: true, Detail: display.Text(err.Error())}}
		v.Incomplete = true
	}
	v.Verdict, v.Charts = c.verdictOf(report, all), c.history.charts()

	p := page{Name: "overview", Title: v.Verdict.Headline, Notice: pauseNotice(query, v.Consumers), Framed: query.Has("frame"), Body: v}
	if p.Framed {
		h.Set("Content-Security-Policy", policy+"; frame-ancestors 'self'")
		h.Set("Refresh", strconv.Itoa(int(step.Seconds())))
	}
	if v.CheckedAt.IsZero() {
		return c.render(w, http.StatusServiceUnavailable, p)
	}
	return c.render(w, http.StatusOK, p)
}
