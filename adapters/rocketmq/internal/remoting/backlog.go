package remoting

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
)

// Groups returns all the consumer groups of one broker.
func (c *Client) Groups(ctx context.Context, addr string) ([]string, error) {
	var all struct {
		Groups map[string]struct{} `json:"subscriptionGroupTable"`
	}
	err := c.callFor(ctx, addr, Command{Code: reqAllGroups}, &all)
	return slices.Collect(maps.Keys(all.Groups)), err
}

// Readers returns the groups that have a member on a topic, or an offset in it. Some may have been deleted.
func (c *Client) Readers(ctx context.Context, addr, topic string) ([]string, error) {
	var found struct {
		Groups []string `json:"groupList"`
	}
	err := c.callFor(ctx, addr, Command{Code: reqTopicReaders, Fields: map[string]string{"topic": topic}}, &found)
	return found.Groups, err
}

// Indexing returns the size of a broker's commit log, and how many bytes at its end are in no queue yet.
func (c *Client) Indexing(ctx context.Context, addr string) (size, behind int64, err error) {
	var info struct {
		Table map[string]string `json:"table"`
	}
	if err := c.callFor(ctx, addr, Command{Code: reqRuntimeInfo}, &info); err != nil {
		return 0, 0, err
	}
	size, sizeErr := strconv.ParseInt(info.Table["commitLogMaxOffset"], 10, 64)
	behind, behindErr := strconv.ParseInt(info.Table["dispatchBehindBytes"], 10, 64)
	return size, behind, errors.Join(sizeErr, behindErr)
}

func (c *Client) callFor(ctx context.Context, addr string, req Command, body any) error {
	res, err := c.Call(ctx, addr, req)
	if err != nil {
		return err
	}
	return unmarshal(res.Body, body)
}
