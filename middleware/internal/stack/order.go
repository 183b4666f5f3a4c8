package stack

// This file keeps the messages of an ordering key in sequence, between the broker and
// the waiting table. A broker gives a process a key's next message only after the one
// before is acked, and a waiting row is stored before its ack. So a fresh message need
// only ask whether its key has a row, and it does not even ask if its consumer has none.
//
// That shortcut holds because only a key's owner stores its rows. A handler that reads from
// several brokers gives the key an owner on each, perhaps in other processes, so it always asks.

import (
	"context"
	"sync"
	"time"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/tables"
	"github.com/oncemill/oncemill/internal/wire"
)

// keyHash reports false for a message that has no ordering key.
func (m *Message) keyHash() (hash int64, ordered bool) {
	d, _ := oncemill.DeliveryFrom(m.Ctx)
	key := wire.OrderingKey(m.Msg.Metadata, d)
	switch {
	case m.due != nil:
		return m.due.row.KeyHash, key != ""
	case key == "":
		return 0, false
	}
	return tables.KeyHash(key), true
}

// keyState says what the table has ahead of the message.
func (r *retrier) keyState(hash int64) (tables.KeyState, error) {
	m, c := r.m, r.consumer
	if m.due != nil {
		return tables.KeyFree, nil // the poller has checked
	}
	if !m.arrival.SharedKeys && r.nothingWaits() {
		return tables.KeyFree, nil
	}
	state, err := r.lookUp(c, m, hash)
	if err != nil || state != tables.KeyHeld {
		return state, err
	}
	// A repeat need not wait, and must not: its record could be pruned meanwhile.
	if repeat, err := r.applier.IsRepeat(m); repeat || err != nil {
		return tables.KeyFree, err
	}
	return tables.KeyHeld, nil
}

// nothingWaits reports whether a survey has found no row of the consumer since this process became the key's owner.
func (r *retrier) nothingWaits() bool {
	since := r.m.arrival.OwnedSince
	if unmerged := r.m.member.UnmergedSince(); unmerged.After(since) {
		since = unmerged // a merge stores rows as an earlier owner does
	}
	empty, askAgain := r.consumer.knownEmpty(since)
	if askAgain {
		r.poller.surveyNow()
	}
	return empty
}

// keyLookups lets the messages that ask about their keys at about the same time share a statement.
type keyLookups struct {
	mu sync.Mutex
	// batches have yet to be sent. The last one takes more keys until it is full.
	batches []*lookupBatch
	running bool
}

type lookupBatch struct {
	ctx    context.Context
	hashes []int64
	done   chan struct{}
	states map[int64]tables.KeyState
	err    error
}

const (
	maxLookupBatch = 256
	// The next lookup waits for as long as busyKeys messages are past theirs, up to longestLinger.
	// Those keep the database busy, so the pause costs nothing, and fills the next batch.
	busyKeys                  = 24
	lingerStep, longestLinger = 2 * time.Millisecond, 40 * time.Millisecond
)

func (s *Stack) lookUp(c *consumer, m *Message, hash int64) (tables.KeyState, error) {
	l := &c.lookups
	l.mu.Lock()
	if n := len(l.batches); n == 0 || len(l.batches[n-1].hashes) == maxLookupBatch {
		l.batches = append(l.batches, &lookupBatch{ctx: m.arrival.Subscription.Context(), done: make(chan struct{})})
	}
	batch := l.batches[len(l.batches)-1]
	batch.hashes = append(batch.hashes, hash)
	if !l.running {
		l.running = true
		go s.sendLookups(c)
	}
	l.mu.Unlock()

	select {
	case <-batch.done:
		return batch.states[hash], batch.err
	case <-m.Ctx.Done():
		return tables.KeyFree, m.Ctx.Err()
	}
}

func (s *Stack) sendLookups(c *consumer) {
	for batch := c.lookups.next(); batch != nil; batch = c.lookups.next() {
		ctx, cancel := context.WithTimeout(batch.ctx, dbconn.StatementLimit)
		batch.states, batch.err = s.waiting.KeyStates(ctx, c.name, batch.hashes)
		cancel()
		close(batch.done)
		for waited := time.Duration(0); waited < longestLinger && c.keys.count()-c.lookups.pending() >= busyKeys; waited += lingerStep {
			time.Sleep(lingerStep)
		}
	}
}

// pending counts the keys that have yet to be sent.
func (l *keyLookups) pending() (keys int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, batch := range l.batches {
		keys += len(batch.hashes)
	}
	return keys
}

// next returns nil, and ends the run, if no batch is left.
func (l *keyLookups) next() *lookupBatch {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.running = len(l.batches) > 0; !l.running {
		return nil
	}
	batch := l.batches[0]
	l.batches = l.batches[1:]
	return batch
}

// keyLocks keeps a replay or an early message from running beside a fresh message of its key.
type keyLocks struct {
	mu sync.Mutex
	// locked has a channel to close at the unlock, or nil if nobody waits for it.
	locked map[int64]chan struct{}
}

func (k *keyLocks) lock(m *Message, hash int64) error {
	for {
		unlocked := k.tryLock(hash)
		if unlocked == nil {
			return nil
		}
		if _, err := await(m, unlocked); err != nil {
			return err
		}
	}
}

// tryLock returns nil if it got the lock, or else a channel to wait on.
func (k *keyLocks) tryLock(hash int64) <-chan struct{} {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.locked == nil {
		k.locked = map[int64]chan struct{}{}
	}
	unlocked, locked := k.locked[hash]
	if locked && unlocked == nil {
		unlocked = make(chan struct{})
	}
	k.locked[hash] = unlocked
	return unlocked
}

func (k *keyLocks) unlock(hash int64) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if unlocked := k.locked[hash]; unlocked != nil {
		close(unlocked)
	}
	delete(k.locked, hash)
}

func (k *keyLocks) count() int {
	k.mu.Lock()
	defer k.mu.Unlock()
	return len(k.locked)
}
