package remoting

import (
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
	// Writable leaves out a broker with no master, and queues beyond those that consumers read.
	Writable []Queue
	// Unreadable are those that other clients may write to, but no consumer can read.
	Unreadable []Queue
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

type queueData struct {
	BrokerName     string `json:"brokerName"`
	Perm           int    `json:"perm"`
	ReadQueueNums  uint16 `json:"readQueueNums"`
	WriteQueueNums uint16 `json:"writeQueueNums"`
}

// merge settles a disagreement on the safe side: read what either name server
// offers, and write only where both do.
func (d queueData) merge(other queueData) queueData {
	d.Perm = (d.Perm|other.Perm)&permRead | d.Perm&other.Perm&permWrite
	d.ReadQueueNums = max(d.ReadQueueNums, other.ReadQueueNums)
	d.WriteQueueNums = min(d.WriteQueueNums, other.WriteQueueNums)
	return d
}

// Route looks up a topic. An unknown one is a refusal with [CodeNoTopic].
func (c *Client) Route(ctx context.Context, topic string) (Route, error) {
	answers, err := c.askNameServers(ctx, Command{Code: reqRoute, Fields: map[string]string{"topic": topic}})
	if err != nil {
		return Route{}, err
	}
	return parseRoute(topic, func(claimed []string) string { return c.chooseMaster(ctx, claimed) }, answers...)
}

func parseRoute(topic string, chooseMaster func(claimed []string) string, answers ...[]byte) (Route, error) {
	route := Route{Masters: map[string]string{}}
	queues, claimed := map[string]queueData{}, claims{}
	for _, answer := range answers {
		var data struct {
			BrokerDatas []brokerData `json:"brokerDatas"`
			QueueDatas  []queueData  `json:"queueDatas"`
		}
		if err := unmarshal(answer, &data); err != nil {
			return Route{}, err
		}
		for _, b := range data.BrokerDatas {
			claimed.add(b)
		}
		for _, d := range data.QueueDatas {
			if earlier, ok := queues[d.BrokerName]; ok {
				d = d.merge(earlier)
			}
			queues[d.BrokerName] = d
		}
	}
	for name, addrs := range claimed {
		route.Masters[name] = chooseMaster(addrs)
	}
	for _, name := range slices.Sorted(maps.Keys(queues)) {
		route.addQueues(topic, queues[name])
	}
	return route, nil
}

func (r *Route) addQueues(topic string, d queueData) {
	for id := range max(d.ReadQueueNums, d.WriteQueueNums) {
		q := Queue{Topic: topic, BrokerName: d.BrokerName, QueueId: int(id)}
		writable := d.Perm&permWrite != 0 && id < d.WriteQueueNums
		if d.Perm&permRead != 0 && id < d.ReadQueueNums {
			r.Readable = append(r.Readable, q)
		} else if writable {
			r.Unreadable = append(r.Unreadable, q)
		}
		if writable && id < d.ReadQueueNums && r.Masters[d.BrokerName] != "" {
			r.Writable = append(r.Writable, q)
		}
	}
}

// Brokers lists every master that a name server knows, by name.
func (c *Client) Brokers(ctx context.Context) ([]Broker, error) {
	answers, err := c.askNameServers(ctx, Command{Code: reqCluster})
	if err != nil {
		return nil, err
	}
	claimed, clusters := claims{}, map[string]string{}
	for _, answer := range answers {
		var data struct {
			BrokerAddrTable map[string]brokerData `json:"brokerAddrTable"`
		}
		if err := unmarshal(answer, &data); err != nil {
			return nil, err
		}
		for _, b := range data.BrokerAddrTable {
			claimed.add(b)
			clusters[b.BrokerName] = b.Cluster
		}
	}
	var brokers []Broker
	for _, name := range slices.Sorted(maps.Keys(claimed)) {
		brokers = append(brokers, Broker{Cluster: clusters[name], Name: name, Addr: c.chooseMaster(ctx, claimed[name])})
	}
	return brokers, nil
}

// askNameServers returns at least one answer, or an error. Name servers share
// nothing, so one may lack a broker or a change. Members of a group that trusted
// different ones would split different lists of queues, and leave some unread.
func (c *Client) askNameServers(ctx context.Context, req Command) ([][]byte, error) {
	if len(c.cfg.NameServers) == 0 {
		return nil, errors.New("no name server is configured")
	}
	answers, err := AskAll(ctx, c.cfg.NameServers, func(ctx context.Context, addr string) ([]byte, error) {
		res, err := c.Call(ctx, addr, req)
		if err != nil {
			return nil, fmt.Errorf("name server %w", err)
		}
		return res.Body, nil
	})
	if len(answers) == 0 {
		return nil, err
	}
	return answers, nil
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
