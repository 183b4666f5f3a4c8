package remoting

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
)

// Member is one consumer in a group.
type Member struct {
	ID    string
	Group string
	// Topics are all that the group reads. A broker forgets any that a heartbeat omits.
	Topics []string
	// Tags is the filter. Empty takes every message.
	Tags []string
}

func (m Member) expression() string {
	if len(m.Tags) == 0 {
		return "*"
	}
	return strings.Join(m.Tags, "||")
}

// Join registers m with one broker, until the connection closes or two minutes pass.
func (c *Client) Join(ctx context.Context, addr string, m Member) error {
	subscriptions := make([]any, len(m.Topics))
	for i, topic := range m.Topics {
		subscriptions[i] = map[string]any{"topic": topic, "subString": m.expression(), "expressionType": "TAG", "subVersion": 0}
	}
	_, err := c.Call(ctx, addr, Command{Code: reqHeartbeat, Body: marshal(map[string]any{
		"clientID": m.ID,
		"consumerDataSet": []any{map[string]any{
			"groupName":           m.Group,
			"consumeType":         "CONSUME_PASSIVELY",
			"messageModel":        "CLUSTERING",
			"consumeFromWhere":    "CONSUME_FROM_FIRST_OFFSET",
			"subscriptionDataSet": subscriptions,
		}},
	})})
	return err
}

// Members returns the ids of a group's consumers, sorted and distinct.
func (c *Client) Members(ctx context.Context, addr, group string) ([]string, error) {
	res, err := c.Call(ctx, addr, Command{Code: reqMembers, Fields: map[string]string{"consumerGroup": group}})
	if err != nil {
		return nil, err
	}
	var data struct {
		IDs []string `json:"consumerIdList"`
	}
	if err := unmarshal(res.Body, &data); err != nil {
		return nil, err
	}
	// A member that has reconnected is listed once for each connection.
	slices.Sort(data.IDs)
	return slices.Compact(data.IDs), nil
}

// Lock takes or renews the broker's lock on queues for a minute, and returns those that m now holds.
func (c *Client) Lock(ctx context.Context, addr string, m Member, queues ...Queue) ([]Queue, error) {
	res, err := c.Call(ctx, addr, Command{Code: reqLock, Body: lockBody(m, queues)})
	if err != nil {
		return nil, err
	}
	var data struct {
		Locked []Queue `json:"lockOKMQSet"`
	}
	err = unmarshal(res.Body, &data)
	return data.Locked, err
}

// Unlock releases those of queues that m holds.
func (c *Client) Unlock(ctx context.Context, addr string, m Member, queues ...Queue) error {
	_, err := c.Call(ctx, addr, Command{Code: reqUnlock, Body: lockBody(m, queues)})
	return err
}

func lockBody(m Member, queues []Queue) []byte {
	return marshal(map[string]any{"consumerGroup": m.Group, "clientId": m.ID, "mqSet": queues})
}

func marshal(v map[string]any) []byte {
	body, _ := json.Marshal(v) //nolint:errchkjson // Strings, numbers and lists of them.
	return body
}
