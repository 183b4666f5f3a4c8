// Package mysqldsn is the part of package dsn that links the MySQL driver.
package mysqldsn

import (
	"cmp"
	"context"
	"database/sql/driver"
	"fmt"
	"net"
	"net/url"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"

	"github.com/oncemill/oncemill/internal/database/dsn"
)

// Parse reads mysql://user:password@host:port/database?option=value. The
// options are the driver's own.
func Parse(rawURL string) (*mysql.Config, error) {
	u, err := dsn.Parse(rawURL)
	if err != nil {
		return nil, err
	}
	options, err := url.ParseQuery(u.RawQuery)
	if err != nil || u.Hostname() == "" {
		return nil, dsn.ErrMalformed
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
	cfg.Timeout = cmp.Or(cfg.Timeout, dsn.ConnectTimeout)
	return cfg, nil
}

// Bounded gives all of connecting the limit, unless that is 0. The driver's own timeout ends
// at the dial, and database/sql may connect with no deadline, so a frozen server would hold it for good.
func Bounded(connector driver.Connector, limit time.Duration) driver.Connector {
	if limit <= 0 {
		return connector
	}
	return bounded{connector, limit}
}

type bounded struct {
	driver.Connector

	limit time.Duration
}

func (b bounded) Connect(ctx context.Context) (driver.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, b.limit)
	defer cancel()
	return b.Connector.Connect(ctx)
}

// parseDSN contains the driver's panic over options that it has removed.
func parseDSN(native string) (cfg *mysql.Config, err error) {
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("%v", r)
		}
	}()
	return mysql.ParseDSN(native)
}
