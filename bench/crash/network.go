//go:build linux

package main

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"net/url"
	"slices"
	"strings"
	"sync"

	"github.com/oncemill/oncemill/internal/database/dsn"
)

var defaultPorts = map[string]string{
	"postgres": "5432", "postgresql": "5432", "mysql": "3306", "kafka": "9092", "amqp": "5672", "rocketmq": "9876",
}

// parseServer returns a URL with one host and its port.
func parseServer(flag, rawURL string) (*url.URL, error) {
	u, err := dsn.Parse(rawURL)
	if err != nil || strings.Contains(u.Host, ",") {
		return nil, fmt.Errorf("%s must be scheme://[user:password@]host[:port], with one host and a percent-encoded password", flag)
	}
	if port, known := defaultPorts[u.Scheme]; known {
		if u.Hostname() == "" {
			return nil, fmt.Errorf("%s names no host", flag)
		}
		u.Host = net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), port))
	}
	return u, nil
}

// network is the proxies between the workers and their servers.
type network struct {
	// db has a proxy for each role, or none for SQLite.
	db     map[role]*proxy
	dbURLs map[role]string
	route  brokerRoute

	mu sync.Mutex
	// broker has a proxy for each of the broker's addresses.
	broker map[string]*proxy
}

func (n *network) proxyDatabase(rawURL, kind string) error {
	n.db, n.dbURLs = map[role]*proxy{}, map[role]string{}
	for _, r := range roles {
		if kind == "sqlite" {
			n.dbURLs[r] = rawURL
			continue
		}
		u, err := parseServer("-db", rawURL)
		if err != nil {
			return err
		}
		p, err := newProxy(u.Host, copyBytes)
		if err != nil {
			return err
		}
		u.Host = p.addr()
		n.db[r], n.dbURLs[r] = p, u.String()
	}
	return nil
}

func (n *network) proxyBroker(u url.URL) error {
	n.broker = map[string]*proxy{}
	copyReplies := copyBytes
	if u.Scheme == "rocketmq" {
		copyReplies = rewriteRoutes(func(addr string) string {
			if p, err := n.brokerProxy(addr, copyBytes); err == nil {
				return p.addr()
			}
			return addr
		})
	}
	p, err := n.brokerProxy(u.Host, copyReplies)
	if err != nil {
		return err
	}
	if u.Scheme == "kafka" {
		n.route.Node, n.route.Proxy = u.Host, p.addr()
	} else {
		u.Host = p.addr()
	}
	n.route.URL = u.String()
	return nil
}

func (n *network) brokerProxy(addr string, copyReplies copier) (*proxy, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.broker[addr] == nil {
		p, err := newProxy(addr, copyReplies)
		if err != nil {
			return nil, err
		}
		n.broker[addr] = p
	}
	return n.broker[addr], nil
}

func (n *network) toDatabase() []*proxy { return slices.Collect(maps.Values(n.db)) }

func (n *network) toBroker() []*proxy {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Collect(maps.Values(n.broker))
}

func (n *network) close() {
	for _, p := range slices.Concat(n.toDatabase(), n.toBroker()) {
		p.close()
	}
}
