package adapters

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"net/url"
	"os"
	"slices"
	"time"

	"github.com/oncemill/oncemill/internal/broker/configfile"
	"github.com/oncemill/oncemill/internal/broker/driver"
)

// maxInFlightLimit is the largest prefetch that AMQP can ask for.
const maxInFlightLimit = math.MaxUint16

// resolve returns c with the URL's settings, and then the defaults, in every
// field that was left at zero.
func (c Config) resolve(u *url.URL) (Config, error) {
	options := map[string]string{}
	fields, query := c.fields(), u.Query()
	for _, name := range slices.Sorted(maps.Keys(query)) {
		values := query[name]
		if len(values) > 1 {
			return c, fmt.Errorf("%s is in the URL more than once", configfile.Quote(name))
		}
		if f, shared := fields[name]; !shared {
			options[name] = values[0]
		} else if f.isZero() {
			if err := f.set(values[0]); err != nil {
				return c, fmt.Errorf("%s in the URL: %w", name, err)
			}
		}
	}
	maps.Copy(options, c.Options)
	c.Options = options

	password, _ := u.User.Password()
	c.Username = cmp.Or(c.Username, u.User.Username())
	c.Password = cmp.Or(c.Password, password)
	c.MaxInFlight = cmp.Or(c.MaxInFlight, 64)
	c.NackDelay = cmp.Or(c.NackDelay, min(100*time.Millisecond, cmp.Or(max(c.MaxNackDelay, 0), time.Hour)))
	c.MaxNackDelay = cmp.Or(c.MaxNackDelay, max(10*time.Second, c.NackDelay))
	c.ConnectTimeout = cmp.Or(c.ConnectTimeout, 15*time.Second)
	c.PublishTimeout = cmp.Or(c.PublishTimeout, 30*time.Second)
	c.CloseTimeout = cmp.Or(c.CloseTimeout, 10*time.Second)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	return c, c.validate()
}

func (c Config) validate() error {
	switch {
	case c.MaxInFlight < 1 || c.MaxInFlight > maxInFlightLimit:
		return fmt.Errorf("MaxInFlight (max_in_flight) is %d, want 1 to %d", c.MaxInFlight, maxInFlightLimit)
	case c.NackDelay < 0:
		return errors.New("NackDelay is negative")
	case c.MaxNackDelay < c.NackDelay:
		return fmt.Errorf("MaxNackDelay (max_nack_delay) is %s, below the first delay of %s", c.MaxNackDelay, c.NackDelay)
	case c.ConnectTimeout < 0:
		return errors.New("ConnectTimeout is negative")
	case c.PublishTimeout < 0:
		return errors.New("PublishTimeout is negative")
	case c.CloseTimeout < 0:
		return errors.New("CloseTimeout is negative")
	}
	return nil
}

// settings turns a resolved config into what the driver gets.
func (c Config) settings(u url.URL, spec driver.Spec) (driver.Settings, error) {
	if err := checkOptions(c.Options, u.Scheme, spec); err != nil {
		return driver.Settings{}, err
	}
	var secure *tls.Config
	if c.TLS != (TLSConfig{}) || slices.Contains(spec.TLSSchemes, u.Scheme) {
		var err error
		if secure, err = c.TLS.load(); err != nil {
			return driver.Settings{}, err
		}
	}

	if c.Password != "" {
		u.User = url.UserPassword(c.Username, c.Password)
	} else if c.Username != "" {
		u.User = url.User(c.Username)
	}
	query := url.Values{}
	for name, value := range c.Options {
		query.Set(name, value)
	}
	u.RawQuery = query.Encode()

	return driver.Settings{
		URL:            &u,
		Hosts:          hostsOf(&u),
		Username:       c.Username,
		Password:       c.Password,
		TLS:            secure,
		Options:        c.Options,
		AutoCreate:     !c.NoAutoCreate,
		MaxInFlight:    c.MaxInFlight,
		ConnectTimeout: c.ConnectTimeout,
		PublishTimeout: c.PublishTimeout,
		CloseTimeout:   c.CloseTimeout,
		Logger:         c.Logger,
	}, nil
}

func (t TLSConfig) load() (*tls.Config, error) {
	cfg := &tls.Config{
		MinVersion:         tls.VersionTLS12,
		ServerName:         t.ServerName,
		InsecureSkipVerify: t.InsecureSkipVerify, //nolint:gosec // The user asked for it by name.
	}
	if t.CAFile != "" {
		pem, err := os.ReadFile(t.CAFile)
		if err != nil {
			return nil, fmt.Errorf("TLS.CAFile: %w", err)
		}
		cfg.RootCAs = x509.NewCertPool()
		if !cfg.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("TLS.CAFile: %s holds no PEM certificate", t.CAFile)
		}
	}
	if (t.CertFile == "") != (t.KeyFile == "") {
		return nil, errors.New("TLS.CertFile and TLS.KeyFile must be set together")
	}
	if t.CertFile != "" {
		pair, err := tls.LoadX509KeyPair(t.CertFile, t.KeyFile)
		if err != nil {
			return nil, fmt.Errorf("TLS.CertFile and TLS.KeyFile: %w", err)
		}
		cfg.Certificates = []tls.Certificate{pair}
	}
	return cfg, nil
}
