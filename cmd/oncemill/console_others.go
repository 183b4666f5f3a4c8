package main

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/oncemill/oncemill/store"
)

// openOthers opens the databases of --consumer-db for reading, each under its name.
func (a *app) openOthers(ctx context.Context, urls []string) (map[string]*store.Store, error) {
	others := map[string]*store.Store{}
	for i, rawURL := range urls {
		if rawURL == a.settings.DatabaseURL || slices.Contains(urls[:i], rawURL) {
			continue
		}
		label := consoleLabel(rawURL)
		for n := 2; others[label] != nil; n++ {
			label = fmt.Sprintf("%s (%d)", consoleLabel(rawURL), n)
		}
		st, err := a.openStoreAt(ctx, rawURL, reading, nil)
		if err != nil {
			return nil, fmt.Errorf("--consumer-db number %d: %w", i+1, err)
		}
		others[label] = st
	}
	return others, nil
}

// consoleLabel is the name of a URL's database or file, which never holds the password.
func consoleLabel(rawURL string) string {
	if file, ok := strings.CutPrefix(rawURL, "sqlite:"); ok {
		return path.Base(file)
	}
	u, err := url.Parse(rawURL)
	if err != nil || strings.Contains(u.Path, "@") {
		return "database"
	}
	return cmp.Or(strings.Trim(u.Path, "/"), u.Hostname(), "database")
}
