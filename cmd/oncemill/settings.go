package main

import (
	"cmp"
	"strings"

	"github.com/spf13/pflag"

	"github.com/oncemill/oncemill/internal/database/schema"
	"github.com/oncemill/oncemill/internal/settings"
)

// configure lays the flags over the environment and the file.
func (a *app) configure(flags *pflag.FlagSet) (err error) {
	a.log = a.newLogger()
	if a.settings, err = settings.Load(settings.Path(a.flags.config)); err != nil {
		return usagef("%w", rewordedError{err})
	}
	s := &a.settings
	s.DatabaseURL = cmp.Or(strings.TrimSpace(a.flags.db), s.DatabaseURL)
	s.SetBrokerURL(a.flags.broker)
	if flags.Changed("table-prefix") {
		s.TablePrefix = a.flags.prefix
	}
	if flags.Changed("shards") {
		if s.Shards, _ = flags.GetInt("shards"); s.Shards < 1 || s.Shards > schema.MaxShards {
			return usagef("--shards is %d, and must be from 1 to %d", s.Shards, schema.MaxShards)
		}
	}
	if _, err := schema.NewLayout(s.TablePrefix, s.Shards); err != nil {
		return usagef("%w", rewordedError{err})
	}
	return nil
}
