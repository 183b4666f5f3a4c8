package adapters

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/oncemill/oncemill/internal/broker/configfile"
	"github.com/oncemill/oncemill/internal/broker/driver"
)

// field is one setting of a Config, whatever its type.
type field interface {
	set(text string) error
	isZero() bool
}

type typedField[T comparable] struct {
	value *T
	parse func(string) (T, error)
}

func (f typedField[T]) set(text string) (err error) {
	*f.value, err = f.parse(text)
	return err
}

func (f typedField[T]) isZero() bool {
	var zero T
	return *f.value == zero
}

// fields is the one list of settings, by the names that the URL, the YAML file
// and the environment share.
func (c *Config) fields() map[string]field {
	text := func(p *string) field {
		return typedField[string]{p, func(s string) (string, error) { return s, nil }}
	}
	flag := func(p *bool) field { return typedField[bool]{p, driver.ParseBool} }
	span := func(p *time.Duration) field { return typedField[time.Duration]{p, driver.ParseDuration} }
	return map[string]field{
		"username":                 text(&c.Username),
		"password":                 text(&c.Password),
		"max_in_flight":            typedField[int]{&c.MaxInFlight, driver.ParseCount},
		"no_auto_create":           flag(&c.NoAutoCreate),
		"nack_delay":               span(&c.NackDelay),
		"max_nack_delay":           span(&c.MaxNackDelay),
		"connect_timeout":          span(&c.ConnectTimeout),
		"publish_timeout":          span(&c.PublishTimeout),
		"close_timeout":            span(&c.CloseTimeout),
		"tls_enabled":              flag(&c.TLS.Enabled),
		"tls_ca_file":              text(&c.TLS.CAFile),
		"tls_cert_file":            text(&c.TLS.CertFile),
		"tls_key_file":             text(&c.TLS.KeyFile),
		"tls_server_name":          text(&c.TLS.ServerName),
		"tls_insecure_skip_verify": flag(&c.TLS.InsecureSkipVerify),
	}
}

// checkOptions refuses an option that the driver does not have.
func checkOptions(options map[string]string, scheme string, spec driver.Spec) error {
	shared := slices.Sorted(maps.Keys(new(Config).fields()))
	for _, name := range slices.Sorted(maps.Keys(options)) {
		if slices.Contains(shared, name) {
			return fmt.Errorf("%s is a setting of its own, not one of the options", name)
		}
		if spec.AnyOption || slices.Contains(spec.Options, name) {
			continue
		}
		hint := configfile.Suggest(name, slices.Concat(spec.Options, shared))
		if hint == "" && len(spec.Options) > 0 {
			hint = "; its options are " + strings.Join(spec.Options, ", ")
		}
		return fmt.Errorf("%s has no setting %s%s", scheme, configfile.Quote(name), hint)
	}
	return nil
}
