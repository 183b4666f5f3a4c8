package remoting

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/apache/rocketmq-client-go/v2/primitive"
)

// unsafeSends are the answers of a broker that has stored a message, but not as safely as it is set to.
var unsafeSends = map[int]string{
	10: "its disk flush timed out",
	11: "its replica is not available",
	12: "its replica timed out",
}

// Send stores a message, or a batch that the client's producer has encoded, in
// the queue that it names. The body is CompressedBody if Compress is set.
func (c *Client) Send(ctx context.Context, addr, group string, msg *primitive.Message) (primitive.SendResult, error) {
	res, err := c.exchange(ctx, addr, sendRequest(group, msg), 0)
	if err != nil {
		return primitive.SendResult{}, err
	}
	if cause, unsafe := unsafeSends[res.Code]; unsafe {
		return primitive.SendResult{}, fmt.Errorf("the broker at %s may lose the message: %s", addr, cause)
	}
	if res.Code != codeSuccess {
		return primitive.SendResult{}, refusal(addr, res)
	}
	if err := c.stillMaster(ctx, addr); err != nil {
		return primitive.SendResult{}, err
	}
	offset, err := intField(res, "queueOffset")
	return primitive.SendResult{
		Status:        primitive.SendOK,
		MsgID:         msg.GetProperty(primitive.PropertyUniqueClientMessageIdKeyIndex),
		OffsetMsgID:   res.Fields["msgId"],
		MessageQueue:  msg.Queue,
		QueueOffset:   offset,
		TransactionID: res.Fields["transactionId"],
		RegionID:      cmp.Or(res.Fields[primitive.PropertyMsgRegion], "DefaultRegion"),
		TraceOn:       res.Fields[primitive.PropertyTraceSwitch] == "true",
	}, err
}

func sendRequest(group string, msg *primitive.Message) Command {
	req := Command{Code: reqSend, Fields: map[string]string{}, Body: msg.Body}
	sysFlag := 0
	if msg.Compress {
		req.Body = msg.CompressedBody
		sysFlag |= FlagCompressed
	}
	if msg.GetProperty(primitive.PropertyTransactionPrepared) == "true" {
		sysFlag |= primitive.TransactionPreparedType
	}
	if msg.Batch {
		req.Code = reqSendBatch
	}
	for _, field := range []struct{ name, nameInBatch, value string }{
		{"producerGroup", "a", group},
		{"topic", "b", msg.Queue.Topic},
		// A broker that lacks the topic would make it from this template. With the
		// topic as its own template it cannot, whatever autoCreateTopicEnable says.
		{"defaultTopic", "c", msg.Queue.Topic},
		{"defaultTopicQueueNums", "d", "1"},
		{"queueId", "e", strconv.Itoa(msg.Queue.QueueId)},
		{"sysFlag", "f", strconv.Itoa(sysFlag)},
		{"bornTimestamp", "g", strconv.FormatInt(time.Now().UnixMilli(), 10)},
		{"flag", "h", strconv.Itoa(int(msg.Flag))},
		{"properties", "i", msg.MarshallProperties()},
		{"reconsumeTimes", "j", "0"},
		{"batch", "m", strconv.FormatBool(msg.Batch)},
		{"bname", "n", msg.Queue.BrokerName},
	} {
		if msg.Batch {
			field.name = field.nameInBatch
		}
		req.Fields[field.name] = field.value
	}
	return req
}
