package main

import (
	"cmp"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/pflag"

	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/internal/broker/configfile"
	"github.com/oncemill/oncemill/internal/broker/driver"
	"github.com/oncemill/oncemill/internal/database/schema"
)

// settings is what the flags, the environment and the file add up to.
type settings struct {
	url, prefix string
	// shards is 0 unless it was set. Most commands follow the database instead.
	shards int
	broker adapters.Config
}

func (a *app) configure(flags *pflag.FlagSet) (err error) {
	a.log = a.newLogger()
	if a.settings, err = loadSettings(cmp.Or(a.flags.config, os.Getenv("ONCEMILL_CONFIG"))); err != nil {
		return usagef("%w", rewordedError{err})
	}
	s := &a.settings
	s.url = cmp.Or(strings.TrimSpace(a.flags.db), s.url)
	s.broker.URL = cmp.Or(strings.TrimSpace(a.flags.broker), s.broker.URL)
	if flags.Changed("table-prefix") {
		s.prefix = a.flags.prefix
	}
	if flags.Changed("shards") {
		if s.shards, _ = flags.GetInt("shards"); s.shards < 1 || s.shards > schema.MaxShards {
			return usagef("--shards is %d, and must be from 1 to %d", s.shards, schema.MaxShards)
		}
	}
	if _, err := schema.NewLayout(s.prefix, s.shards); err != nil {
		return usagef("%w", rewordedError{err})
	}
	return nil
}

// loadSettings reads both sections for every command, so a mistake in the file
// shows the first time that it is used.
func loadSettings(path string) (s settings, err error) {
	if s.broker, err = adapters.LoadConfig(path); err != nil {
		return s, err
	}
	database, err := configfile.Load(path, configfile.Database)
	if err != nil {
		return s, err
	}
	for _, setting := range database {
		if err := s.apply(setting.Name, strings.TrimSpace(setting.Value)); err != nil {
			return s, fmt.Errorf("%s: %w", setting.Origin, err)
		}
	}
	return s, nil
}

func (s *settings) apply(name, value string) (err error) {
	switch name {
	case "url":
		s.url = cmp.Or(value, s.url)
	case "table_prefix":
		s.prefix = cmp.Or(value, s.prefix)
	case "shards":
		if value == "" {
			break
		}
		if s.shards, err = driver.ParseCount(value); err != nil || s.shards > schema.MaxShards {
			return fmt.Errorf("shards: want a number from 1 to %d, in plain digits", schema.MaxShards)
		}
	default:
		known := []string{"url", "table_prefix", "shards"}
		return fmt.Errorf("unknown database setting %s%s", configfile.Quote(name),
			cmp.Or(configfile.Suggest(name, known), "; the settings are "+strings.Join(known, ", ")))
	}
	return nil
}
