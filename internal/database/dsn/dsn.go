// Package dsn turns database URLs into what the drivers take. Its errors never
// repeat the URL, which may hold a password.
package dsn

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"
)

// ErrMalformed stands in for a parser's own error, which would quote the URL.
var ErrMalformed = errors.New("the database URL is malformed: write scheme://user:password@host:port/database, " +
	"and percent-encode any @ : / ? # or % in the password")

// Parse refuses a URL in which part of a password could pass for a host, a
// database or an option, and so end up in an error.
func Parse(rawURL string) (*url.URL, error) {
	u, err := url.Parse(rawURL)
	if err != nil || u.Opaque != "" || strings.Contains(rawURL, "#") || strings.Contains(u.EscapedPath()+u.RawQuery, "@") {
		return nil, ErrMalformed
	}
	return u, nil
}

// MySQL reads mysql://user:password@host:port/database?option=value. The
// options are the driver's own.
func MySQL(rawURL string) (*mysql.Config, error) {
	u, err := Parse(rawURL)
	if err != nil {
		return nil, err
	}
	options, err := url.ParseQuery(u.RawQuery)
	if err != nil || u.Hostname() == "" {
		return nil, ErrMalformed
	}
	if !options.Has("interpolateParams") {
		options.Set("interpolateParams", "true")
	}
	// The driver takes the TLS server name from the address while it parses.
	addr := net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "3306"))
	cfg, err := parseDSN("tcp(" + addr + ")/?" + strings.ReplaceAll(options.Encode(), "%2C", ","))
	if err != nil {
		return nil, fmt.Errorf("the MySQL URL has a bad option: %w", err)
	}
	cfg.User, cfg.DBName = u.User.Username(), strings.TrimPrefix(u.Path, "/")
	cfg.Passwd, _ = u.User.Password()
	cfg.Timeout = cmp.Or(cfg.Timeout, ConnectTimeout)
	return cfg, nil
}

// ConnectTimeout bounds a connection attempt unless the URL says otherwise.
const ConnectTimeout = 10 * time.Second

// parseDSN contains the driver's panic over options that it has removed.
func parseDSN(dsn string) (cfg *mysql.Config, err error) {
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("%v", r)
		}
	}()
	return mysql.ParseDSN(dsn)
}
