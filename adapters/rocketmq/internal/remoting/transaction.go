package remoting

import (
	"context"
	"errors"
	"strconv"

	"github.com/apache/rocketmq-client-go/v2/primitive"
)

// Half names a half message: one that the broker has stored but not yet shown.
type Half struct {
	Addr            string
	Topic           string
	ProducerGroup   string
	MessageID       string
	QueueOffset     int64
	CommitLogOffset int64
	// FromCheck says that the broker asked about it.
	FromCheck bool
}

// JoinProducers has one broker send a producer group's check-backs to this
// client, until the connection closes or two minutes pass.
func (c *Client) JoinProducers(ctx context.Context, addr, id, group string) error {
	_, err := c.Call(ctx, addr, Command{Code: reqHeartbeat, Body: marshal(map[string]any{
		"clientID":        id,
		"producerDataSet": []any{map[string]any{"groupName": group}},
	})})
	return err
}

// EndTransaction has the broker publish a half message, or discard it.
func (c *Client) EndTransaction(ctx context.Context, h Half, commit bool) error {
	outcome := primitive.TransactionRollbackType
	if commit {
		outcome = primitive.TransactionCommitType
	}
	_, err := c.Call(ctx, h.Addr, Command{Code: reqEndTransaction, Fields: map[string]string{
		"topic":                h.Topic,
		"producerGroup":        h.ProducerGroup,
		"msgId":                h.MessageID,
		"transactionId":        h.MessageID,
		"tranStateTableOffset": strconv.FormatInt(h.QueueOffset, 10),
		"commitLogOffset":      strconv.FormatInt(h.CommitLogOffset, 10),
		"commitOrRollback":     strconv.Itoa(outcome),
		"fromTransactionCheck": strconv.FormatBool(h.FromCheck),
	}})
	return err
}

func parseCheckBack(addr string, req *Command) (Half, *primitive.MessageExt, error) {
	msg, err := decodeMessage(req.Body)
	if err != nil {
		return Half{}, nil, err
	}
	queueOffset, err1 := intField(req, "tranStateTableOffset")
	commitLogOffset, err2 := intField(req, "commitLogOffset")
	return Half{
		Addr:            addr,
		Topic:           msg.Topic,
		ProducerGroup:   msg.GetProperty(primitive.PropertyProducerGroup),
		MessageID:       msg.MsgId,
		QueueOffset:     queueOffset,
		CommitLogOffset: commitLogOffset,
		FromCheck:       true,
	}, msg.MessageExt, errors.Join(err1, err2)
}
