package remoting

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/apache/rocketmq-client-go/v2/primitive"
)

const (
	pullMaySuspend      = 1 << 1
	pullHasSubscription = 1 << 2
)

// Batch is the outcome of one pull.
type Batch struct {
	Messages []Message
	// Next is the offset to pull from next. It is past what the filter left out.
	Next int64
	// Oldest is the offset of the queue's first message, and End the one that its next will have.
	Oldest, End int64
	// Outside says that the offset was not between those two.
	Outside bool
	// Reset says that an operator has set the group's offset to Next. The broker says so only once.
	Reset bool
}

// Pull fetches up to limit messages from offset on. When there are none, the
// broker waits for one to arrive, for at most the duration suspend.
func (c *Client) Pull(ctx context.Context, addr string, m Member, q Queue, offset int64, limit int, suspend time.Duration) (Batch, error) {
	sysFlag, wait := pullHasSubscription, time.Duration(0)
	if suspend > 0 {
		// The broker looks for expired pulls every five seconds.
		sysFlag, wait = sysFlag|pullMaySuspend, suspend+5*time.Second
	}
	fields := queueFields(m.Group, q)
	fields["queueOffset"] = strconv.FormatInt(offset, 10)
	fields["maxMsgNums"] = strconv.Itoa(limit)
	fields["sysFlag"] = strconv.Itoa(sysFlag)
	fields["commitOffset"] = "0"
	fields["suspendTimeoutMillis"] = strconv.FormatInt(suspend.Milliseconds(), 10)
	fields["subscription"] = m.expression()
	fields["subVersion"] = "0"
	fields["expressionType"] = "TAG"
	res, err := c.exchange(ctx, addr, Command{Code: reqPull, Fields: fields}, wait)
	if err != nil {
		return Batch{}, err
	}
	if !slices.Contains([]int{codeSuccess, codePullNothingNew, codePullNoMatch, codePullOffsetMoved}, res.Code) {
		return Batch{}, refusal(addr, res)
	}

	var batch Batch
	if res.Code == codePullOffsetMoved {
		batch.Reset = res.Remark == "OFFSET_RESET"
		batch.Outside = !batch.Reset
	}
	var errs [4]error
	batch.Next, errs[0] = intField(res, "nextBeginOffset")
	batch.Oldest, errs[1] = intField(res, "minOffset")
	batch.End, errs[2] = intField(res, "maxOffset")
	batch.Messages, errs[3] = decodeMessages(res.Body)
	batch.Messages = slices.DeleteFunc(batch.Messages, func(msg Message) bool {
		// A packed batch comes whole, and the broker compares only the tags' hashes.
		return msg.Unpacked && msg.QueueOffset < offset || len(m.Tags) > 0 && !slices.Contains(m.Tags, msg.GetTags())
	})
	return batch, errors.Join(errs[:]...)
}

// Offset returns where group is to go on in q, or 0 if it has never committed.
func (c *Client) Offset(ctx context.Context, addr, group string, q Queue) (int64, error) {
	res, err := c.Call(ctx, addr, Command{Code: reqQueryOffset, Fields: queueFields(group, q)})
	if HasCode(err, codeNoOffset) {
		return 0, nil
	}
	if err != nil {
		return 0, err
	}
	return intField(res, "offset")
}

// Commit records that group is done with all of q before offset.
func (c *Client) Commit(ctx context.Context, addr, group string, q Queue, offset int64) error {
	fields := queueFields(group, q)
	fields["commitOffset"] = strconv.FormatInt(offset, 10)
	_, err := c.Call(ctx, addr, Command{Code: reqCommitOffset, Fields: fields})
	return err
}

// A reset's body is not JSON: the keys of its table are objects.
var resetEntry = regexp.MustCompile(`(\{[^{}]*\}):(\d+)`)

func parseReset(body []byte) map[Queue]int64 {
	offsets := map[Queue]int64{}
	for _, entry := range resetEntry.FindAllSubmatch(body, -1) {
		var q Queue
		if offset, err := strconv.ParseInt(string(entry[2]), 10, 64); err == nil && json.Unmarshal(entry[1], &q) == nil {
			offsets[q] = offset
		}
	}
	return offsets
}

// View returns the message at a position in the broker's commit log. found is
// false if none is there, as when it has expired. Under ACL 2.0 it needs Get on the topic.
func (c *Client) View(ctx context.Context, addr, topic string, commitLogOffset int64) (msg Message, found bool, err error) {
	fields := map[string]string{"topic": topic, "offset": strconv.FormatInt(commitLogOffset, 10)}
	res, err := c.Call(ctx, addr, Command{Code: reqViewMessage, Fields: fields})
	if HasCode(err, codeSystemError) {
		return Message{}, false, nil
	}
	if err != nil {
		return Message{}, false, err
	}
	// The broker sends whatever bytes it has there.
	msg, malformed := decodeMessage(res.Body)
	return msg, malformed == nil, nil
}

// SendBack has the broker copy msg to the group's retry topic, or to its
// dead-letter topic once msg has been retried maxRetries times.
func (c *Client) SendBack(ctx context.Context, addr, group string, q Queue, msg *primitive.MessageExt, maxRetries int) error {
	_, err := c.Call(ctx, addr, Command{Code: reqSendBack, Fields: map[string]string{
		"group":             group,
		"bname":             q.BrokerName,
		"offset":            strconv.FormatInt(msg.CommitLogOffset, 10),
		"delayLevel":        "0", // the broker's own schedule
		"originMsgId":       msg.MsgId,
		"originTopic":       q.Topic,
		"unitMode":          "false",
		"maxReconsumeTimes": strconv.Itoa(maxRetries),
	}})
	if err != nil {
		return err
	}
	return c.stillMaster(ctx, addr)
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
