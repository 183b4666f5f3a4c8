package services

import (
	"context"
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
	notOurs := fmt.Errorf("services: %s://%s is not an address that `scripts/services env` prints", scheme, addr)
	name, known := byScheme[scheme]
	parsed, err := netip.ParseAddrPort(addr)
	number := int(parsed.Port())/100 - 200
	if !known || err != nil || number < 0 || number > lastInstance {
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
