package metrics

import (
	"context"
	"errors"
	"reflect"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/singleflight"
)

// WatchBroker registers the gauge oncemill_broker_up for b, which is usually an
// *adapters.Broker. Each scrape calls Check, and reports 0 if that fails or takes
// longer than [Config.QueryTimeout]. The gauge describes this process's way to the
// broker, so call WatchBroker in every process.
func (m *Metrics) WatchBroker(b interface{ Check(context.Context) error }) error {
	return m.watchBroker(nil, b)
}

// WatchNamedBroker is [Metrics.WatchBroker] for each of several brokers. The gauge has
// the name as its label "broker". A registry takes only one of the two kinds.
func (m *Metrics) WatchNamedBroker(name string, b interface{ Check(context.Context) error }) error {
	if name == "" {
		return errors.New("metrics: the broker's name is empty")
	}
	return m.watchBroker(prometheus.Labels{"broker": name}, b)
}

func (m *Metrics) watchBroker(labels prometheus.Labels, b interface{ Check(context.Context) error }) error {
	if v := reflect.ValueOf(b); b == nil || v.Kind() == reflect.Pointer && v.IsNil() {
		return errors.New("metrics: the broker is nil")
	}
	var checks singleflight.Group
	return register(m.registerer, prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name:        "oncemill_broker_up",
		Help:        "1 if the broker passed this scrape's check, else 0.",
		ConstLabels: labels,
	}, func() float64 {
		_, err := readWithin(m.cfg.QueryTimeout, &checks, func(ctx context.Context) (any, error) { return nil, b.Check(ctx) })
		if err != nil {
			return 0
		}
		return 1
	}))
}
