package metrics_test

import (
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/telemetry/metrics"
)

func newMetrics(t *testing.T, cfg metrics.Config) (*metrics.Metrics, *prometheus.Registry) {
	t.Helper()
	reg := prometheus.NewPedanticRegistry()
	m, err := metrics.New(reg, cfg)
	require.NoError(t, err)
	return m, reg
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}

func exposition(t *testing.T, reg *prometheus.Registry) string {
	t.Helper()
	w := httptest.NewRecorder()
	promhttp.HandlerFor(reg, promhttp.HandlerOpts{}).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	require.Equal(t, http.StatusOK, w.Code, w.Body.String())
	return w.Body.String()
}

type sample struct {
	labels map[string]string
	value  float64
}

// samples is one scrape, under the names that a query would use.
type samples map[string][]sample

func scrape(t *testing.T, reg *prometheus.Registry) samples {
	t.Helper()
	families, err := reg.Gather()
	require.NoError(t, err)
	s := samples{}
	for _, f := range families {
		for _, m := range f.GetMetric() {
			labels := map[string]string{}
			for _, l := range m.GetLabel() {
				labels[l.GetName()] = l.GetValue()
			}
			values := map[string]float64{"": m.GetCounter().GetValue() + m.GetGauge().GetValue()}
			if h := m.GetHistogram(); h != nil {
				values = map[string]float64{"_sum": h.GetSampleSum(), "_count": float64(h.GetSampleCount()), "_bucket": float64(h.GetSampleCount())}
			}
			for suffix, value := range values {
				s[f.GetName()+suffix] = append(s[f.GetName()+suffix], sample{labels, value})
			}
		}
	}
	return s
}

// sum adds up the series that have all of the label values.
func (s samples) sum(name string, values ...string) (total float64) {
	for _, series := range s[name] {
		has := slices.Collect(maps.Values(series.labels))
		if !slices.ContainsFunc(values, func(v string) bool { return !slices.Contains(has, v) }) {
			total += series.value
		}
	}
	return total
}

var (
	histogramSuffix = regexp.MustCompile(`_(sum|count|bucket)$`)
	// A name after a colon is part of a recording rule's.
	selector = regexp.MustCompile(`(?:^|[^:\w])(oncemill_\w+)(?:\{([^}]*)\})?`)
	matcher  = regexp.MustCompile(`(\w+)=~?\\?"([^"\\]*)`)
)

// unexported lists the metrics, labels and label values that text names and the scrape lacks.
func (s samples) unexported(text string) []string {
	var missing []string
	found := selector.FindAllStringSubmatch(text, -1)
	if len(found) == 0 {
		return []string{"no metric is named"}
	}
	for _, sel := range found {
		if len(s[sel[1]]) == 0 {
			missing = append(missing, sel[1])
		}
		for _, m := range matcher.FindAllStringSubmatch(sel[2], -1) {
			for value := range strings.SplitSeq(m[2], "|") {
				if m[1] != "job" && !slices.ContainsFunc(s[sel[1]], func(series sample) bool {
					got, ok := series.labels[m[1]]
					return ok && (got == value || strings.HasPrefix(value, "$"))
				}) {
					missing = append(missing, sel[1]+" "+m[1]+"="+value)
				}
			}
		}
	}
	return missing
}
