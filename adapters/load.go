package adapters

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/oncemill/oncemill/internal/broker/configfile"
)

// LoadConfig reads the broker section of the YAML file at path, and then the
// ONCEMILL_BROKER_* variables. With an empty path it reads only the variables.
//
// Each setting comes from the first of these that has it: a field that the
// caller sets afterwards, the environment, the file, the URL, the default.
//
// An unknown key or variable is an error that names it. The driver's options
// are checked by [Open], which knows the driver.
func LoadConfig(path string) (Config, error) {
	settings, err := configfile.Load(path, configfile.Broker)
	if err != nil {
		return Config{}, fmt.Errorf("adapters: %w", err)
	}
	var cfg Config
	for _, s := range settings {
		if err := cfg.apply(s); err != nil {
			return Config{}, fmt.Errorf("adapters: %s: %w", s.Origin, err)
		}
	}
	// An explicit false looks unset to Open, which would let the URL's true win.
	fields := cfg.fields()
	for _, s := range settings {
		if f, shared := fields[s.Name]; shared && s.Value != "" && f.isZero() {
			cfg.URL = withoutParameter(cfg.URL, s.Name)
		}
	}
	return cfg, nil
}

func (c *Config) apply(s configfile.Setting) error {
	fields := c.fields()
	f, shared := fields[s.Name]
	option, isOption := strings.CutPrefix(s.Name, "options_")
	emptyGroup := s.Value == "" && (s.Name == "options" || s.Name == "tls")

	switch {
	case !shared && !isOption && !emptyGroup && s.Name != "url":
		return unknownSetting(s.Name, append(slices.Sorted(maps.Keys(fields)), "url"))
	case s.Value == "":
	case shared:
		if err := f.set(s.Value); err != nil {
			return fmt.Errorf("%s: %w", s.Name, err)
		}
	case isOption:
		if c.Options == nil {
			c.Options = map[string]string{}
		}
		c.Options[option] = s.Value
	default:
		if _, err := parseURL(s.Value); err != nil {
			return err
		}
		c.URL = strings.TrimSpace(s.Value)
	}
	return nil
}

func unknownSetting(name string, known []string) error {
	hint := configfile.Suggest(name, known)
	switch {
	case name == "tls":
		hint = "; did you mean tls_enabled?"
	case hint == "":
		hint = "; a driver's own settings go under options"
	}
	return fmt.Errorf("unknown broker setting %s%s", configfile.Quote(name), hint)
}

func withoutParameter(rawURL, name string) string {
	base, _, _ := strings.Cut(rawURL, "?")
	u, err := parseURL(rawURL)
	if err != nil || !u.Query().Has(name) {
		return rawURL
	}
	query := u.Query()
	query.Del(name)
	return strings.TrimSuffix(base+"?"+query.Encode(), "?")
}
