package remoting

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/apache/rocketmq-client-go/v2/primitive"
)

const (
	pullMayHold         = 1 << 1
	pullHasSubscription = 1 << 2
)

// Batch is the outcome of one pull.
type Batch struct {
	Messages []*primitive.MessageExt
	// Next is the offset to pull from next. It is past what the filter left out.
	Next int64
	// Moved says that the offset was outside the queue, or an operator reset it.
	Moved bool
}

// Pull fetches up to limit messages from offset on. When there are none, the
// broker waits as long as hold for one to arrive.
func (c *Client) Pull(ctx context.Context, addr string, m Member, q Queue, offset int64, limit int, hold time.Duration) (Batch, error) {
	fields := queueFields(m.Group, q)
	fields["queueOffset"] = strconv.FormatInt(offset, 10)
	fields["maxMsgNums"] = strconv.Itoa(limit)
	fields["sysFlag"] = strconv.Itoa(pullMayHold | pullHasSubscription)
	fields["commitOffset"] = "0"
	fields["suspendTimeoutMillis"] = strconv.FormatInt(hold.Milliseconds(), 10)
	fields["subscription"] = m.expression()
	fields["subVersion"] = "0"
	fields["expressionType"] = "TAG"
	// The broker looks for expired holds every five seconds.
	res, err := c.exchange(ctx, addr, Command{Code: reqPull, Fields: fields}, hold+5*time.Second)
	if err != nil {
		return Batch{}, err
	}
	if !slices.Contains([]int{codeSuccess, codePullNothingNew, codePullNoMatch, codePullOffsetMoved}, res.Code) {
		return Batch{}, refusal(addr, res)
	}
	batch := Batch{Moved: res.Code == codePullOffsetMoved}
	if batch.Next, err = intField(res, "nextBeginOffset"); err != nil {
		return Batch{}, err
	}
	if batch.Messages, err = decodeMessages(res.Body); err != nil {
		return Batch{}, err
	}
	if len(m.Tags) > 0 {
		// The broker compares only the tags' hashes.
		batch.Messages = slices.DeleteFunc(batch.Messages, func(msg *primitive.MessageExt) bool {
			return !slices.Contains(m.Tags, msg.GetTags())
		})
	}
	return batch, nil
}

// Offset returns where group is to go on in q, or 0 if it has never committed.
func (c *Client) Offset(ctx context.Context, addr, group string, q Queue) (int64, error) {
	res, err := c.call(ctx, addr, Command{Code: reqQueryOffset, Fields: queueFields(group, q)})
	if HasCode(err, codeNoOffset) {
		return 0, nil
	}
	if err != nil {
		return 0, err
	}
	return intField(res, "offset")
}

// EndOffset returns the offset that q's next message will have.
func (c *Client) EndOffset(ctx context.Context, addr string, q Queue) (int64, error) {
	fields := map[string]string{"topic": q.Topic, "bname": q.BrokerName, "queueId": strconv.Itoa(q.QueueId)}
	res, err := c.call(ctx, addr, Command{Code: reqEndOffset, Fields: fields})
	if err != nil {
		return 0, err
	}
	return intField(res, "offset")
}

// Commit records that group is done with all of q before offset.
func (c *Client) Commit(ctx context.Context, addr, group string, q Queue, offset int64) error {
	fields := queueFields(group, q)
	fields["commitOffset"] = strconv.FormatInt(offset, 10)
	_, err := c.call(ctx, addr, Command{Code: reqCommitOffset, Fields: fields})
	return err
}

// SendBack has the broker copy msg to the group's retry topic, or to its
// dead-letter topic once msg has been retried maxRetries times.
func (c *Client) SendBack(ctx context.Context, addr, group string, q Queue, msg *primitive.MessageExt, maxRetries int) error {
	_, err := c.call(ctx, addr, Command{Code: reqSendBack, Fields: map[string]string{
		"group":             group,
		"bname":             q.BrokerName,
		"offset":            strconv.FormatInt(msg.CommitLogOffset, 10),
		"delayLevel":        "0", // the broker's own schedule
		"originMsgId":       msg.MsgId,
		"originTopic":       q.Topic,
		"unitMode":          "false",
		"maxReconsumeTimes": strconv.Itoa(maxRetries),
	}})
	return err
}

func queueFields(group string, q Queue) map[string]string {
	return map[string]string{"consumerGroup": group, "topic": q.Topic, "bname": q.BrokerName, "queueId": strconv.Itoa(q.QueueId)}
}

func intField(c *Command, name string) (int64, error) {
	n, err := strconv.ParseInt(c.Fields[name], 10, 64)
	if err != nil {
		return 0, fmt.Errorf("malformed field %s: %w", name, err)
	}
	return n, nil
}

// decodeMessages splits a pull's body into records, each of which starts with its size.
func decodeMessages(body []byte) ([]*primitive.MessageExt, error) {
	var msgs []*primitive.MessageExt
	for records := (cursor{rest: body}); len(records.rest) > 0; {
		peek := records
		msg, err := decodeMessage(records.take(peek.uint(4)))
		if err != nil {
			return nil, err
		}
		msgs = append(msgs, msg)
	}
	return msgs, nil
}

// decodeMessage guards the client's decoder, which trusts every length that it reads.
func decodeMessage(record []byte) (msg *primitive.MessageExt, err error) {
	defer func() {
		if r := recover(); r != nil {
			msg, err = nil, fmt.Errorf("malformed message: %v", r)
		}
	}()
	decoded := primitive.DecodeMessage(record)
	if len(decoded) != 1 {
		return nil, fmt.Errorf("malformed message of %d bytes", len(record))
	}
	// The body is a slice of the frame, so an append to it would write over the next message.
	decoded[0].Body = slices.Clip(decoded[0].Body)
	return decoded[0], nil
}
