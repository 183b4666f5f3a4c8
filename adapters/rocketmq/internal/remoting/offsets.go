package remoting

import (
	"context"
	"strconv"
	"time"
)

// End returns the offset that q's next message will have. Under ACL 2.0 it needs Get on the topic.
func (c *Client) End(ctx context.Context, addr string, q Queue) (int64, error) {
	return c.findOffset(ctx, addr, reqMaxOffset, queueFields("", q))
}

// Oldest returns the offset of q's first message that has not expired.
func (c *Client) Oldest(ctx context.Context, addr string, q Queue) (int64, error) {
	return c.findOffset(ctx, addr, reqMinOffset, queueFields("", q))
}

// OffsetAt returns an offset at or shortly before q's first message that was stored at t or later.
func (c *Client) OffsetAt(ctx context.Context, addr string, q Queue, t time.Time) (int64, error) {
	fields := queueFields("", q)
	// Of several messages with the very time that it is asked for, a 4.9 broker may pick any.
	fields["timestamp"] = strconv.FormatInt(t.UnixMilli()-1, 10)
	return c.findOffset(ctx, addr, reqSearchOffset, fields)
}

func (c *Client) findOffset(ctx context.Context, addr string, request int, fields map[string]string) (int64, error) {
	delete(fields, "consumerGroup")
	res, err := c.Call(ctx, addr, Command{Code: request, Fields: fields})
	if err != nil {
		return 0, err
	}
	return intField(res, "offset")
}
