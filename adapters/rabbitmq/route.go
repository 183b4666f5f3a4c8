package rabbitmq

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/wire"
)

// maxShortString is AMQP's limit on names, header names and routing keys.
const maxShortString = 255

// No group's queue ends in one of these, since a % in a group's name is encoded.
const (
	groupsSuffix = ":%groups"
	rescueSuffix = ":%rescue"
	rosterSuffix = ":%roster"
)

var groupEscaper = strings.NewReplacer("%", "%25", ":", "%3A")

// queueName is one to one, because its last colon is always the separator.
func queueName(topic, group string) string { return topic + ":" + groupEscaper.Replace(group) }

// withSuffix makes room for the suffix, if it must, by putting a hash for the name's end.
func withSuffix(name, suffix string) string {
	if len(name)+len(suffix) > maxShortString {
		suffix = fmt.Sprintf("%x%s", wire.Sum([]byte(name))[:16], suffix)
		name = strings.ToValidUTF8(name[:maxShortString-len(suffix)], "")
	}
	return name + suffix
}

// checkName refuses what the broker would refuse, or would change: it strips
// line breaks from names, which would merge two topics.
func checkName(kind, name string) error {
	var problem string
	switch {
	case len(name) > maxShortString:
		problem = fmt.Sprintf("is %d bytes, the limit is %d", len(name), maxShortString)
	case !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl):
		problem = "must be UTF-8 with no control characters"
	case strings.HasSuffix(name, groupsSuffix) || strings.HasSuffix(name, rescueSuffix) || strings.HasSuffix(name, rosterSuffix):
		problem = "has an ending that the adapter reserves"
	default:
		return nil
	}
	return oncemill.Permanent(fmt.Errorf("the %s name %.80q %s", kind, name, problem))
}

// route is where one topic's messages go, and for a group, where they wait.
type route struct {
	cfg                  amqp.Config
	topic                string
	exchange, routingKey string
	group, queue         string
}

func newRoute(cfg amqp.Config, topic string) (route, error) {
	r := route{cfg: cfg, topic: topic, exchange: cfg.Exchange.GenerateName(topic), routingKey: cfg.Publish.GenerateRoutingKey(topic)}
	if strings.HasPrefix(topic, "amq.") {
		return r, oncemill.Permanent(fmt.Errorf("the topic %q starts with amq., which RabbitMQ reserves", topic))
	}
	return r, checkName("exchange", r.exchange)
}

func (c *conn) groupRoute(topic, group string) (route, error) {
	cfg, err := c.config(group)
	if err != nil {
		return route{}, err
	}
	// watermill-amqp would pass the queue's name.
	bindingKey := cfg.QueueBind.GenerateRoutingKey(topic)
	cfg.QueueBind.GenerateRoutingKey = func(string) string { return bindingKey }
	r, err := newRoute(cfg, topic)
	if err != nil {
		return r, err
	}
	r.group, r.queue = group, cfg.Queue.GenerateName(topic)
	return r, checkName("queue", r.queue)
}
