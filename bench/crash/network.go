//go:build linux

package main

import (
	"cmp"
	"errors"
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

// parseServer returns a URL in which each host has its port.
func parseServer(flag, rawURL string) (*url.URL, error) {
	u, err := dsn.Parse(rawURL)
	if err != nil {
		return nil, fmt.Errorf("%s must be scheme://[user:password@]host[:port], with a percent-encoded password", flag)
	}
	port, known := defaultPorts[u.Scheme]
	if !known {
		return u, nil
	}
	err = mapHosts(u, func(host string) (string, error) {
		one := url.URL{Host: host}
		if one.Hostname() == "" {
			return "", fmt.Errorf("%s names no host", flag)
		}
		return net.JoinHostPort(one.Hostname(), cmp.Or(one.Port(), port)), nil
	})
	return u, err
}

// mapHosts replaces each of a URL's hosts.
func mapHosts(u *url.URL, change func(host string) (string, error)) (err error) {
	hosts := strings.Split(u.Host, ",")
	for i := range hosts {
		if hosts[i], err = change(hosts[i]); err != nil {
			return err
		}
	}
	u.Host = strings.Join(hosts, ",")
	return nil
}

// network is the proxies between the workers and their servers.
type network struct {
	// db has a proxy for each role, or none for SQLite.
	db     map[role]*proxy
	dbURLs map[role]string
	// links has each role's ways to the brokers, by their names.
	links map[role]map[string]*brokerLink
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
		if strings.Contains(u.Host, ",") {
			return errors.New("-db must have one host")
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

// proxyBroker gives the relays and the consumers each their own way to a broker.
func (n *network) proxyBroker(name string, u *url.URL) error {
	if n.links == nil {
		n.links = map[role]map[string]*brokerLink{roleRelay: {}, roleConsumer: {}}
	}
	for _, links := range n.links {
		links[name] = &brokerLink{proxies: map[string]*proxy{}}
		if err := links[name].open(*u); err != nil {
			return err
		}
	}
	return nil
}

// brokerLink is a way to one broker.
type brokerLink struct {
	route brokerRoute

	mu sync.Mutex
	// proxies has one for each of the broker's addresses.
	proxies map[string]*proxy
}

func (l *brokerLink) open(u url.URL) error {
	copyReplies := copyBytes
	if u.Scheme == "rocketmq" {
		copyReplies = rewriteRoutes(func(addr string) string {
			if p, err := l.proxyTo(addr, copyBytes); err == nil {
				return p.addr()
			}
			return addr
		})
	}
	l.route.Proxies = map[string]string{}
	err := mapHosts(&u, func(host string) (string, error) {
		p, err := l.proxyTo(host, copyReplies)
		if err != nil {
			return "", err
		}
		if u.Scheme != "kafka" {
			return p.addr(), nil
		}
		l.route.Proxies[loopbackByNumber(host)] = p.addr()
		return host, nil
	})
	l.route.URL = u.String()
	return err
}

func (l *brokerLink) proxyTo(addr string, copyReplies copier) (*proxy, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.proxies[addr] == nil {
		p, err := newProxy(addr, copyReplies)
		if err != nil {
			return nil, err
		}
		l.proxies[addr] = p
	}
	return l.proxies[addr], nil
}

func (l *brokerLink) all() []*proxy {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Collect(maps.Values(l.proxies))
}

func (n *network) toDatabase() []*proxy { return slices.Collect(maps.Values(n.db)) }

func (n *network) toBroker() (proxies []*proxy) {
	for _, links := range n.links {
		for _, link := range links {
			proxies = append(proxies, link.all()...)
		}
	}
	return proxies
}

func (n *network) close() {
	for _, p := range slices.Concat(n.toDatabase(), n.toBroker()) {
		p.close()
	}
}
