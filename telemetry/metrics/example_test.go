package metrics_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/oncemill/oncemill/store"
	"github.com/oncemill/oncemill/store/sqlite"
	"github.com/oncemill/oncemill/telemetry/metrics"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func Example() {
	reg := prometheus.NewRegistry() // serve it with promhttp.HandlerFor
	m := must(metrics.New(reg, metrics.Config{}))

	dir := must(os.MkdirTemp("", "oncemill"))
	defer os.RemoveAll(dir)
	db := must(sqlite.Open(filepath.Join(dir, "orders.db")))
	defer db.Close()
	st := must(store.New(context.Background(), db, sqlite.Dialect(), store.Config{Observer: m.Observe}))
	if err := m.Watch(st); err != nil {
		panic(err)
	}

	for _, family := range must(reg.Gather()) {
		fmt.Println(family.GetName())
	}
	// Output:
	// oncemill_outbox_messages
	// oncemill_outbox_oldest_due_age_seconds
	// oncemill_pruned_records_total
	// oncemill_store_up
}
