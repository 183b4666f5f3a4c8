package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/oncemill/oncemill"
)

// timeBuckets reach from a commit on a fast disk to the default handler timeout.
var timeBuckets = []float64{.0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30}

// families is every metric that events feed. It is one collector, so that it is
// registered whole or not at all.
type families struct {
	messages, transportIDs, cacheErrors, enqueued, publishes *prometheus.CounterVec
	handler, commit, groupSize, publish                      *prometheus.HistogramVec
	pruned                                                   prometheus.Counter
	slowdowns                                                *prometheus.CounterVec
	slowed                                                   *prometheus.GaugeVec
}

func newFamilies() *families {
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	histogram := func(name, help string, buckets []float64, labels ...string) *prometheus.HistogramVec {
		return prometheus.NewHistogramVec(prometheus.HistogramOpts{Name: name, Help: help, Buckets: buckets}, labels)
	}
	return &families{
		messages: counter("oncemill_messages_total",
			"Incoming messages by outcome: applied, duplicate, cached_duplicate, mismatch, retried, waiting or parked.", "consumer", "outcome"),
		transportIDs: counter("oncemill_transport_id_messages_total",
			"Applied messages that had no business id, and were keyed by their UUID or offset.", "consumer"),
		handler: histogram("oncemill_handler_duration_seconds",
			"Time of one run of a handler, by result: ok or error.", timeBuckets, "consumer", "result"),
		commit: histogram("oncemill_commit_duration_seconds",
			"Time of a commit that recorded keys.", timeBuckets, "consumer"),
		groupSize: histogram("oncemill_commit_group_size",
			"New keys that shared one commit.", prometheus.ExponentialBuckets(1, 2, 11), "consumer"),
		cacheErrors: counter("oncemill_cache_errors_total",
			"Cache calls that failed and were passed over.", "consumer"),
		slowdowns: counter("oncemill_breaker_opened_total",
			"Times that a consumer's breaker opened.", "consumer"),
		slowed: prometheus.NewGaugeVec(prometheus.GaugeOpts{
			Name: "oncemill_breaker_open", Help: "Breakers of this process that are open, and let only probes through.",
		}, []string{"consumer"}),
		pruned: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "oncemill_pruned_records_total", Help: "Records deleted or archived after their retention.",
		}),
		enqueued: counter("oncemill_outbox_enqueued_total",
			"Messages offered to the outbox, whether or not their transaction committed.", "topic"),
		publishes: counter("oncemill_outbox_publishes_total",
			"Messages that the relay sent, by outcome: published, failed or parked.", "topic", "outcome"),
		publish: histogram("oncemill_outbox_publish_duration_seconds",
			"Time until the broker confirmed a message.", timeBuckets, "topic"),
	}
}

func (f *families) all() []prometheus.Collector {
	return []prometheus.Collector{
		f.messages, f.transportIDs, f.handler, f.commit, f.groupSize, f.cacheErrors, f.slowdowns, f.slowed,
		f.pruned, f.enqueued, f.publishes, f.publish,
	}
}

func (f *families) Describe(ch chan<- *prometheus.Desc) {
	for _, c := range f.all() {
		c.Describe(ch)
	}
}

func (f *families) Collect(ch chan<- prometheus.Metric) {
	for _, c := range f.all() {
		c.Collect(ch)
	}
}

// consumerSeries start together at 0. A counter that first appeared at 1 would
// hide that step from rate().
type consumerSeries struct {
	messages                                   map[oncemill.EventKind]prometheus.Counter
	transportIDs, cacheErrors, slowdowns       prometheus.Counter
	slowed                                     prometheus.Gauge
	handlerOK, handlerError, commit, groupSize prometheus.Observer
}

func (f *families) consumer(label string) *consumerSeries {
	c := &consumerSeries{
		messages:     map[oncemill.EventKind]prometheus.Counter{},
		transportIDs: f.transportIDs.WithLabelValues(label),
		cacheErrors:  f.cacheErrors.WithLabelValues(label),
		slowdowns:    f.slowdowns.WithLabelValues(label),
		slowed:       f.slowed.WithLabelValues(label),
		handlerOK:    f.handler.WithLabelValues(label, "ok"),
		handlerError: f.handler.WithLabelValues(label, "error"),
		commit:       f.commit.WithLabelValues(label),
		groupSize:    f.groupSize.WithLabelValues(label),
	}
	for _, outcome := range []oncemill.EventKind{
		oncemill.EventApplied, oncemill.EventDuplicate, oncemill.EventCachedDuplicate,
		oncemill.EventMismatch, oncemill.EventRetried, oncemill.EventWaiting, oncemill.EventParked,
	} {
		c.messages[outcome] = f.messages.WithLabelValues(label, string(outcome))
	}
	return c
}

type topicSeries struct {
	enqueued, published, failed, parked prometheus.Counter
	publish                             prometheus.Observer
}

func (f *families) topic(label string) *topicSeries {
	return &topicSeries{
		enqueued:  f.enqueued.WithLabelValues(label),
		published: f.publishes.WithLabelValues(label, "published"),
		failed:    f.publishes.WithLabelValues(label, "failed"),
		parked:    f.publishes.WithLabelValues(label, "parked"),
		publish:   f.publish.WithLabelValues(label),
	}
}
