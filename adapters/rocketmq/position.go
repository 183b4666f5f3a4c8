package rocketmq

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/oncemill/oncemill/adapters/rocketmq/internal/remoting"
)

// position is how far a queue has been read.
//
// An offset alone does not say that. When a topic is made again, a disk is
// replaced or a failover loses the newest messages, new messages get old offsets,
// and nothing in the protocol tells. So a position also remembers the message
// before the offset, and after each pull that message must still be there.
type position struct {
	offset int64
	before fingerprint
	// settled is false at the start and after a failure. The next pull is then not
	// held, so that a queue that has changed is noticed at once.
	settled bool
	// overlap has the next pull begin one message early, which saves a request for
	// that message. It is for a backlog of messages that come several to a pull.
	overlap bool
}

// fingerprint tells apart two messages that had one offset. It is zero for none.
type fingerprint struct {
	id       string
	storedAt int64
}

// differs says no if either is unknown: a message that has expired proves nothing.
func (f fingerprint) differs(other fingerprint) bool {
	return f != other && f != fingerprint{} && other != fingerprint{}
}

func fingerprintOf(msgs []remoting.Message, offset int64) fingerprint {
	for _, msg := range msgs {
		if msg.QueueOffset == offset {
			return fingerprint{id: msg.MsgId, storedAt: msg.StoreTimestamp}
		}
	}
	return fingerprint{}
}

// advance returns the next messages and the position after them. If the queue is
// not the one that was being read, it asks for a restart, which ends ctx.
func (r *queueReader) advance(ctx context.Context, addr string, at position) ([]remoting.Message, position, error) {
	unsettled := position{offset: at.offset, before: at.before}
	from := at.offset
	if at.overlap {
		from--
	}
	batch, err := r.pull(ctx, addr, from, at.settled)
	if err != nil {
		return nil, unsettled, err
	}
	if batch.Outside && at.offset > batch.End {
		r.rewind(at, batch)
		return nil, unsettled, errRestart
	}

	next := position{offset: max(batch.Next, at.offset), settled: true, overlap: batch.Next < batch.End && len(batch.Messages) > 1}
	if next.before, err = r.fingerprintAt(ctx, addr, next.offset-1, batch); err != nil {
		return nil, unsettled, err
	}
	// This comes last, so that it vouches for all that was read above.
	found := next.before
	if next.offset > at.offset {
		if found, err = r.fingerprintAt(ctx, addr, at.offset-1, batch); err != nil {
			return nil, unsettled, err
		}
	}
	if at.before.differs(found) {
		r.rewind(at, batch)
		return nil, unsettled, errRestart
	}

	// A new group starts at 0, which may have expired long ago.
	if batch.Outside && at.offset != 0 && next.offset > at.offset {
		r.log.Warn("rocketmq: messages expired before the group read them", "from", at.offset, "to", next.offset)
	}
	return slices.DeleteFunc(batch.Messages, func(msg remoting.Message) bool { return msg.QueueOffset < at.offset }), next, nil
}

// checkEarlierReading is for a queue that this member has read before. A broker that
// is down leaves the route, which ends the reader, and it may return with a lost tail.
func (r *queueReader) checkEarlierReading(ctx context.Context, addr string) error {
	if r.at.offset == 0 {
		return nil
	}
	batch, err := r.peek(ctx, addr, r.at.offset-1)
	if err == nil && (batch.End < r.at.offset || r.at.before.differs(fingerprintOf(batch.Messages, r.at.offset-1))) {
		r.rewind(r.at, batch)
	}
	if errors.Is(err, errRestart) {
		return nil
	}
	return err
}

// fingerprintAt asks the broker only for a message that the latest pull did not bring.
func (r *queueReader) fingerprintAt(ctx context.Context, addr string, offset int64, pulled remoting.Batch) (fingerprint, error) {
	if f := fingerprintOf(pulled.Messages, offset); f != (fingerprint{}) || offset < 0 {
		return f, nil
	}
	batch, err := r.peek(ctx, addr, offset)
	return fingerprintOf(batch.Messages, offset), err
}

// rewind goes to the oldest message, since nothing says where the new ones begin.
func (r *queueReader) rewind(at position, batch remoting.Batch) {
	r.log.Warn("rocketmq: the queue has lost messages or was made again; reading it again from the oldest",
		"offset", at.offset, "oldest", batch.Oldest, "end", batch.End)
	r.restart.at(batch.Oldest)
}

// reset obeys an operator. The messages in flight are let go, even when the new
// offset is ahead of them: to get past one of them is the usual reason.
func (r *queueReader) reset(offset int64) {
	r.log.Warn("rocketmq: an operator has reset the group's offset", "to", offset)
	r.restart.at(offset)
}

// errRestart ends a step of reading that has asked for a restart.
var errRestart = errors.New("the queue is to be read from another offset")

// restart interrupts a queueReader, and holds the offset from which it reads again.
type restart struct {
	mu        sync.Mutex
	asked     bool
	offset    int64
	interrupt func()
}

func (r *restart) at(offset int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.asked, r.offset = true, offset
	if r.interrupt != nil {
		r.interrupt()
	}
}

// interrupts sets how the current reading is ended.
func (r *restart) interrupts(interrupt func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.interrupt = interrupt; r.asked {
		interrupt()
	}
}

func (r *restart) take() (offset int64, asked bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	asked, r.asked = r.asked, false
	return r.offset, asked
}
