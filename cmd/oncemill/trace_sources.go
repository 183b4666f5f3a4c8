package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/oncemill/oncemill/internal/database/schema"
	"github.com/oncemill/oncemill/internal/ops/inspect"
)

// traceSources opens a trace's databases, all at once so that those that are down cost one wait.
// Such a one has its error in its source. Only a mistake in the command line is returned.
func (a *app) traceSources(ctx context.Context, o traceOptions) ([]inspect.Source, error) {
	type place struct{ url, prefix string }
	first := place{a.settings.DatabaseURL, a.settings.TablePrefix}
	places := []place{first}
	add := func(p place) {
		if !slices.Contains(places, p) {
			places = append(places, p)
		}
	}
	for _, prefix := range o.consumerPrefixes {
		if _, err := schema.NewLayout(prefix, 0); err != nil {
			return nil, usagef("--consumer-prefix: %w", err)
		}
		add(place{first.url, prefix})
	}
	for _, rawURL := range slices.Concat(o.dbs, o.consumerDBs) {
		add(place{strings.TrimSpace(rawURL), first.prefix})
	}

	sources, openers := make([]inspect.Source, len(places)), make([]app, len(places))
	var all sync.WaitGroup
	for i, p := range places {
		name := consoleLabel(p.url)
		if len(o.consumerPrefixes) > 0 && p.prefix != "" {
			name += "/" + p.prefix
		}
		sources[i].Label = name
		for n := 2; slices.ContainsFunc(sources[:i], func(s inspect.Source) bool { return s.Label == sources[i].Label }); n++ {
			sources[i].Label = fmt.Sprintf("%s (%d)", name, n)
		}
		opener := &openers[i]
		opener.settings.DatabaseURL, opener.settings.TablePrefix = p.url, p.prefix
		all.Go(func() { sources[i].Store, sources[i].Err = opener.openView(ctx, reading) })
	}
	all.Wait()
	for i := range openers {
		a.opened = append(a.opened, openers[i].opened...)
	}
	for i, source := range sources {
		if exitCode(ctx, source.Err) != exitUsage {
			continue
		} else if i == 0 {
			return nil, source.Err
		}
		return nil, fmt.Errorf("database number %d: %w", i+1, source.Err)
	}
	return sources, nil
}
