package rocketmq

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/apache/rocketmq-client-go/v2/primitive"

	"github.com/oncemill/oncemill/adapters/rocketmq/internal/remoting"
	"github.com/oncemill/oncemill/internal/backoff"
)

// sendBackTries take about a second and a half, which also paces the redelivery that follows them.
const sendBackTries = 4

// sendBack reports whether the broker has taken a copy of the message for a retry.
// A broker that is being drained refuses for as long as it has messages to be read.
func (r *queueReader) sendBack(ctx context.Context, stored remoting.Message) bool {
	var err error
	for try := 1; try <= sendBackTries; try++ {
		if err = r.onMaster(func(addr string) error { return r.trySendBack(ctx, addr, stored) }); err == nil {
			r.sendBackFailing.Store(false)
			return true
		}
		if !backoff.Sleep(ctx, backoff.Delay(try, firstRetryDelay, maxRetryDelay)) {
			return false
		}
	}
	if !r.sendBackFailing.Swap(true) {
		r.log.Warn("rocketmq: cannot send a message back to the broker; retrying it in this process", "error", err)
	}
	return false
}

func (r *queueReader) trySendBack(ctx context.Context, addr string, stored remoting.Message) error {
	client, group := r.sub.client, r.sub.member.Group
	// For a group with no retry queue, the broker reports success and drops the message.
	disabled, err := client.RetriesDisabled(ctx, addr, group)
	if err != nil {
		return err
	}
	onBroker := func(q remoting.Queue) bool { return q.BrokerName == r.queue.BrokerName }
	if disabled || !slices.ContainsFunc(r.sub.view.Load().retry.Readable, onBroker) {
		return fmt.Errorf("the group has no retry queue on %s", r.queue.BrokerName)
	}
	// The copy must not go where restoreID cannot follow it.
	if stored.BatchID != "" && !hasOwnUUID(stored) {
		_, found, err := client.View(ctx, addr, r.queue.Topic, stored.CommitLogOffset)
		if err != nil {
			return fmt.Errorf("a message of a batch keeps its id only if the user has Get on the topic: %w", err)
		}
		if !found {
			return errors.New("the broker no longer has the message")
		}
	}
	return client.SendBack(ctx, addr, group, r.queue, stored.MessageExt, r.sub.conn.cfg.maxRetries)
}

func hasOwnUUID(stored remoting.Message) bool {
	return stored.GetProperty(propertyUUID) != "" || stored.GetProperty(propertyEscapedUUID) != ""
}

// restoreID gives the broker's copy of a foreign message the UUID that the message
// first had. It reports false if ctx ended first.
//
// The copy of a message from a Java batch has the batch's id in place of its own,
// and nothing else shows that it came from a batch. But it does say where the
// original is stored. If that has expired, the id may be one that other messages
// share, so the message gets none.
func (r *queueReader) restoreID(ctx context.Context, stored remoting.Message, msg *message.Message) bool {
	isCopy := strings.HasPrefix(r.queue.Topic, retryPrefix) || strings.HasPrefix(r.queue.Topic, deadLetterPrefix)
	id := stored.GetProperty(primitive.PropertyUniqueClientMessageIdKeyIndex)
	if !isCopy || id == "" || hasOwnUUID(stored) {
		return true
	}
	origin, located := commitLogOffset(stored.GetProperty(primitive.PropertyOriginMessageId))
	if !located {
		return true
	}
	return r.retryUntilDone(ctx, "read the original of a retried message", func(addr string) error {
		original, found, err := r.sub.client.View(ctx, addr, stored.GetProperty(primitive.PropertyRetryTopic), origin)
		switch {
		case remoting.HasCode(err, remoting.CodeNoPermission):
			// Then trySendBack has let no message of a batch through.
		case err != nil:
			return err
		case found && (original.MsgId == id || original.BatchID == id):
			msg.UUID = original.MsgId
		default:
			msg.UUID = ""
		}
		return nil
	})
}

// commitLogOffset reads the id that a broker gives a message: its own address, IPv4 or IPv6, and the message's place.
func commitLogOffset(id string) (offset int64, ok bool) {
	if len(id) != 32 && len(id) != 56 {
		return 0, false
	}
	offset, err := strconv.ParseInt(id[len(id)-16:], 16, 64)
	return offset, err == nil
}
