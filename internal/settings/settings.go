// Package settings reads the YAML file and the environment that the CLI and package service share.
package settings

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/internal/broker/configfile"
	"github.com/oncemill/oncemill/internal/broker/driver"
	"github.com/oncemill/oncemill/internal/database/schema"
	"github.com/oncemill/oncemill/outbox"
)

// Settings is what the file and the environment add up to. What neither sets is zero.
type Settings struct {
	// Brokers has every broker by name. That of the broker section is "default", and is there
	// if any of its settings is, even with no URL.
	Brokers map[string]adapters.Config
	// Routes gives a broker's name for each topic, and for "*".
	Routes  map[string]string
	SentLog outbox.SentLog

	DatabaseURL, TablePrefix string
	Shards, MaxConnections   int
	SkipMigrations           bool
	// Retention may be [adapters.Forever].
	Retention time.Duration
}

// Path returns the file to read: the named one, else that of ONCEMILL_CONFIG, else "" for none.
func Path(named string) string { return cmp.Or(named, os.Getenv("ONCEMILL_CONFIG")) }

// Load reads all of oncemill's sections for every program, so a mistake in the file
// shows the first time that it is used.
func Load(path string) (s Settings, err error) {
	if s.Brokers, s.Routes, err = adapters.LoadBrokers(path); err != nil {
		return s, err
	}
	if err := s.load(path, configfile.Database, databaseSettings); err != nil {
		return s, err
	}
	err = s.load(path, configfile.SentLog, sentLogSettings)
	return s, err
}

// SetBrokerURL replaces the default broker's URL, unless url is blank.
func (s *Settings) SetBrokerURL(url string) {
	if url = strings.TrimSpace(url); url == "" {
		return
	}
	if s.Brokers == nil {
		s.Brokers = map[string]adapters.Config{}
	}
	cfg := s.Brokers[configfile.DefaultBroker]
	cfg.URL = url
	s.Brokers[configfile.DefaultBroker] = cfg
}

// section says how to set each of a section's settings.
type section map[string]func(s *Settings, value string) error

func (s *Settings) load(path string, name configfile.Section, known section) error {
	all, err := configfile.Load(path, name)
	if err != nil {
		return err
	}
	for _, setting := range all {
		set, value := known[setting.Name], strings.TrimSpace(setting.Value)
		if set == nil {
			names := slices.Sorted(maps.Keys(known))
			return fmt.Errorf("%s: unknown %s setting %s%s", setting.Origin, name, configfile.Quote(setting.Name),
				cmp.Or(configfile.Suggest(setting.Name, names), "; the settings are "+strings.Join(names, ", ")))
		}
		if value == "" {
			continue
		}
		if err := set(s, value); err != nil {
			return fmt.Errorf("%s: %s: %w", setting.Origin, setting.Name, err)
		}
	}
	return nil
}

var databaseSettings = section{
	"url":          func(s *Settings, value string) error { s.DatabaseURL = value; return nil },
	"table_prefix": func(s *Settings, value string) error { s.TablePrefix = value; return nil },
	"shards": func(s *Settings, value string) (err error) {
		if s.Shards, err = driver.ParseCount(value); err != nil || s.Shards > schema.MaxShards {
			return fmt.Errorf("want a number from 1 to %d, in plain digits", schema.MaxShards)
		}
		return nil
	},
	"max_connections": func(s *Settings, value string) (err error) {
		s.MaxConnections, err = driver.ParseCount(value)
		return err
	},
	"skip_migrations": func(s *Settings, value string) (err error) {
		s.SkipMigrations, err = driver.ParseBool(value)
		return err
	},
	"retention": func(s *Settings, value string) (err error) {
		if strings.EqualFold(value, "forever") {
			s.Retention = adapters.Forever
		} else if s.Retention, err = ParseSpan(value); err != nil || s.Retention < shortestRetention {
			return errors.New("want forever, or at least 1d with a unit, such as 90d or 36h; m means minutes")
		}
		return nil
	},
}

// shortestRetention catches 6m that was meant as six months. A message may also wait for a day before it is applied.
const shortestRetention = day
