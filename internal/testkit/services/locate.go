package services

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strings"
)

var byScheme = map[string]Name{
	"postgres": Postgres, "postgresql": Postgres, "mysql": MySQL, "redis": Redis,
	"amqp": RabbitMQ, "kafka": Kafka, "rocketmq": RocketMQ,
}

// Locate returns the instance whose URL has this scheme and host:port, to kill
// and start again. It is not reserved, so do not call [Instance.Release].
func Locate(ctx context.Context, scheme, addr string) (*Instance, error) {
	return locate(ctx, byScheme[scheme], scheme, addr)
}

// LocateCluster is [Locate] for a cluster, whose addr is all the hosts of its URL.
func LocateCluster(ctx context.Context, scheme, addr string) (*Instance, error) {
	return locate(ctx, byScheme[scheme].Cluster(), scheme, addr)
}

// ErrNotOurs means that scripts/services runs no such server at an address.
var ErrNotOurs = errors.New("is not an address that `scripts/services env` prints")

func locate(ctx context.Context, name Name, scheme, addr string) (*Instance, error) {
	notOurs := fmt.Errorf("services: %s://%s %w", scheme, addr, ErrNotOurs)
	first, _, _ := strings.Cut(addr, ",")
	parsed, err := netip.ParseAddrPort(first)
	number := int(parsed.Port())/100 - 200
	if byScheme[scheme] == "" || err != nil || number < 0 || number > lastInstance {
		return nil, notOurs
	}
	in := &Instance{name: name, number: number, Config: os.Getenv("ONCEMILL_SERVICES_CONFIG")}
	if in.script, err = Script(); err != nil {
		return nil, err
	}
	line, err := in.run(ctx, "env", string(name))
	if err != nil {
		return nil, err
	}
	_, url, _ := strings.Cut(strings.TrimSpace(line), "=")
	in.url = strings.Trim(url, "'")
	if !strings.Contains(in.url+"/", "/"+addr+"/") && !strings.Contains(in.url+"/", "@"+addr+"/") {
		return nil, notOurs
	}
	return in, nil
}

// Name is the kind of server.
func (in *Instance) Name() Name { return in.name }
