package remoting

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"time"

	"github.com/apache/rocketmq-client-go/v2/primitive"
)

const (
	permWrite = 2
	permRead  = 4
)

// Queue is one queue of a topic on one broker.
type Queue = primitive.MessageQueue

// Route says where a topic lives. Queues are sorted by broker name, then id.
type Route struct {
	Readable []Queue
	Writable []Queue
	// Masters has the address of each broker that has a master now, by its name.
	Masters map[string]string
}

// Addrs returns the masters' addresses, in the order of their names.
func (r Route) Addrs() []string {
	addrs := make([]string, 0, len(r.Masters))
	for _, name := range slices.Sorted(maps.Keys(r.Masters)) {
		addrs = append(addrs, r.Masters[name])
	}
	return addrs
}

// Broker is the master of one broker.
type Broker struct{ Cluster, Name, Addr string }

type brokerData struct {
	Cluster     string            `json:"cluster"`
	BrokerName  string            `json:"brokerName"`
	BrokerAddrs map[string]string `json:"brokerAddrs"`
}

func (b brokerData) master() string { return b.BrokerAddrs["0"] }

// Route looks up a topic. An unknown one is a refusal with [CodeNoTopic].
func (c *Client) Route(ctx context.Context, topic string) (Route, error) {
	res, err := c.askNameServer(ctx, Command{Code: reqRoute, Fields: map[string]string{"topic": topic}})
	if err != nil {
		return Route{}, err
	}
	return parseRoute(topic, res.Body)
}

func parseRoute(topic string, body []byte) (Route, error) {
	var data struct {
		BrokerDatas []brokerData `json:"brokerDatas"`
		QueueDatas  []struct {
			BrokerName     string `json:"brokerName"`
			Perm           int    `json:"perm"`
			ReadQueueNums  uint16 `json:"readQueueNums"`
			WriteQueueNums uint16 `json:"writeQueueNums"`
		} `json:"queueDatas"`
	}
	if err := unmarshal(body, &data); err != nil {
		return Route{}, err
	}
	route := Route{Masters: map[string]string{}}
	for _, b := range data.BrokerDatas {
		if b.master() != "" {
			route.Masters[b.BrokerName] = b.master()
		}
	}
	for _, d := range data.QueueDatas {
		for id := range max(d.ReadQueueNums, d.WriteQueueNums) {
			q := Queue{Topic: topic, BrokerName: d.BrokerName, QueueId: int(id)}
			if d.Perm&permRead != 0 && id < d.ReadQueueNums {
				route.Readable = append(route.Readable, q)
			}
			if d.Perm&permWrite != 0 && id < d.WriteQueueNums {
				route.Writable = append(route.Writable, q)
			}
		}
	}
	byBroker := func(a, b Queue) int { return cmp.Compare(a.BrokerName, b.BrokerName) }
	slices.SortStableFunc(route.Readable, byBroker)
	slices.SortStableFunc(route.Writable, byBroker)
	return route, nil
}

// Brokers lists every master that a name server knows, by name.
func (c *Client) Brokers(ctx context.Context) ([]Broker, error) {
	res, err := c.askNameServer(ctx, Command{Code: reqCluster})
	if err != nil {
		return nil, err
	}
	var data struct {
		BrokerAddrTable map[string]brokerData `json:"brokerAddrTable"`
	}
	if err := unmarshal(res.Body, &data); err != nil {
		return nil, err
	}
	var brokers []Broker
	for _, name := range slices.Sorted(maps.Keys(data.BrokerAddrTable)) {
		if b := data.BrokerAddrTable[name]; b.master() != "" {
			brokers = append(brokers, Broker{Cluster: b.Cluster, Name: name, Addr: b.master()})
		}
	}
	return brokers, nil
}

// askNameServer returns the first good answer. One that has just started knows no
// topics yet, so a refusal is final only once the others have been asked too.
func (c *Client) askNameServer(ctx context.Context, req Command) (*Command, error) {
	c.mu.Lock()
	first := c.nameServer
	c.mu.Unlock()
	var errs []error
	for n := range c.cfg.NameServers {
		i := (first + n) % len(c.cfg.NameServers)
		limited, cancel := ShareDeadline(ctx, len(c.cfg.NameServers)-n)
		res, err := c.call(limited, c.cfg.NameServers[i], req)
		cancel()
		if err == nil {
			c.mu.Lock()
			c.nameServer = i
			c.mu.Unlock()
			return res, nil
		}
		errs = append(errs, fmt.Errorf("name server %w", err))
	}
	if len(errs) == 0 {
		return nil, errors.New("no name server is configured")
	}
	return nil, errors.Join(errs...)
}

// ShareDeadline gives the first of some steps an even share of the time that ctx
// has left, so that a silent server cannot use up that of the others.
func ShareDeadline(ctx context.Context, steps int) (context.Context, context.CancelFunc) {
	deadline, ok := ctx.Deadline()
	if !ok {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, time.Until(deadline)/time.Duration(steps))
}

// The servers write the keys of a map of numbers without quotes.
var bareKey = regexp.MustCompile(`([{,])(-?\d+):`)

func unmarshal(body []byte, v any) error {
	if !json.Valid(body) {
		body = bareKey.ReplaceAll(body, []byte(`$1"$2":`))
	}
	if err := json.Unmarshal(body, v); err != nil {
		return fmt.Errorf("malformed response: %w", err)
	}
	return nil
}
