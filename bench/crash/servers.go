//go:build linux

package main

import (
	"context"
	"fmt"
	"net"

	"github.com/oncemill/oncemill/internal/testkit/services"
)

// server is one that the run may kill.
type server struct {
	*services.Instance
	addr string
}

// locateServers finds the servers of scripts/services that the run's URLs name.
// It refuses any other, so nothing else is ever killed.
func locateServers(ctx context.Context, o options, dbKind string) (map[services.Name]server, error) {
	servers := map[services.Name]server{}
	if !o.killServers {
		return servers, nil
	}
	urls := map[string]string{"-broker": o.broker}
	if o.moveTo != "" {
		urls["-move-to"] = o.moveTo
	}
	if dbKind != "sqlite" {
		urls["-db"] = o.db
	}
	if o.cache != "" && o.cache != cacheMemory {
		urls["-cache"] = o.cache
	}
	for flag, rawURL := range urls {
		u, err := parseServer(flag, rawURL)
		if err != nil {
			return nil, err
		}
		instance, err := services.Locate(ctx, u.Scheme, u.Host)
		if err != nil {
			return nil, fmt.Errorf("-kill-servers cannot kill the server of %s: %w", flag, err)
		}
		if other, ok := servers[instance.Name()]; ok && other.Number() != instance.Number() {
			return nil, fmt.Errorf("-kill-servers cannot kill two %s servers in one run", instance.Name())
		}
		servers[instance.Name()] = server{instance, u.Host}
	}
	return servers, nil
}

func (s server) answers() bool {
	conn, err := net.DialTimeout("tcp", s.addr, dialTimeout)
	if err == nil {
		_ = conn.Close()
	}
	return err == nil
}
