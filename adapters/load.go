package adapters

import (
	"cmp"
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
// are checked by [Open], which knows the driver. If there are named brokers, the
// one named default must have a URL, and [LoadBrokers] reads them all.
func LoadConfig(path string) (Config, error) {
	brokers, err := configfile.LoadBrokers(path)
	if err != nil {
		return Config{}, fmt.Errorf("adapters: %w", err)
	}
	var cfg Config
	var other *configfile.NamedBroker
	for _, b := range brokers {
		if b.Name != configfile.DefaultBroker {
			other = b
		} else if cfg, err = configOf(b.Settings); err != nil {
			return Config{}, err
		}
	}
	// Open could take an empty URL for memory://.
	if other != nil && cfg.URL == "" {
		return Config{}, fmt.Errorf("adapters: %s: there is a broker named %q, but LoadConfig reads only the default one, which has no URL: "+
			"set broker.url or ONCEMILL_BROKER_URL, or call LoadBrokers", other.Origin, other.Name)
	}
	return cfg, nil
}

// LoadBrokers is [LoadConfig] for a program with several brokers. It returns those of the
// brokers section and the ONCEMILL_BROKERS_* variables by name, and that of the broker section,
// if it has any setting, as "default". Only that one's URL may be left for the caller to set.
//
// routes has the routes section and ONCEMILL_ROUTES, for outbox.Routes.Topics. If any broker
// is configured, a route to another name than theirs or "default" is an error.
func LoadBrokers(path string) (brokers map[string]Config, routes map[string]string, err error) {
	named, err := configfile.LoadBrokers(path)
	if err != nil {
		return nil, nil, fmt.Errorf("adapters: %w", err)
	}
	brokers = map[string]Config{}
	for _, b := range named {
		cfg, err := configOf(b.Settings)
		switch {
		case err != nil:
			return nil, nil, err
		case cfg.URL == "" && b.Name != configfile.DefaultBroker:
			return nil, nil, fmt.Errorf("adapters: %s: the broker %q has no URL: set brokers.%[2]s.url or %s",
				b.Origin, b.Name, configfile.BrokerVariable(b.Name, "url"))
		case slices.ContainsFunc(b.Settings, func(s configfile.Setting) bool { return s.Value != "" }):
			brokers[b.Name] = cfg
		}
	}
	if routes, err = loadRoutes(path, slices.Sorted(maps.Keys(brokers))); err != nil {
		return nil, nil, fmt.Errorf("adapters: %w", err)
	}
	return brokers, routes, nil
}

func loadRoutes(path string, brokers []string) (map[string]string, error) {
	all, err := configfile.LoadRoutes(path)
	if err != nil {
		return nil, err
	}
	routes := map[string]string{}
	for _, route := range slices.Backward(all) {
		if _, overridden := routes[route.Name]; overridden {
			continue
		}
		if len(brokers) > 0 && route.Value != configfile.DefaultBroker && !slices.Contains(brokers, route.Value) {
			return nil, fmt.Errorf("%s: unknown broker %s in the routes%s", route.Origin, configfile.Quote(route.Value),
				cmp.Or(configfile.Suggest(route.Value, brokers), "; the brokers are "+strings.Join(brokers, ", ")))
		}
		routes[route.Name] = route.Value
	}
	return routes, nil
}

func configOf(settings []configfile.Setting) (Config, error) {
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
