package engine

import (
	"context"
	"hash/fnv"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/oncemill/oncemill"
)

// history notices that the database has gone back in time, as after a restore or
// a failover to a replica that lagged. It has two signs. The server, or its record
// table, is a new one: every process sees that, even one that starts afterwards.
// Or the record that this process committed last is gone, however that came about.
type history struct {
	// newest is the last commit.
	newest atomic.Pointer[commitMark]

	mu      sync.Mutex
	checked time.Time
	id      int64
	err     error
	// salt changes when the newest commit is found missing.
	salt int64
}

type commitMark struct {
	key   oncemill.Key
	token int64
}

// historyMemory is how long a check is trusted. No restore is as quick.
const historyMemory = time.Second

// HistoryID is for naming what a cache knows of this store's records. It changes
// when records that had committed may be gone. It asks the database at most once
// a second.
func (e *Engine) HistoryID(ctx context.Context) (int64, error) {
	h := &e.history
	h.mu.Lock()
	defer h.mu.Unlock()
	if time.Since(h.checked) < historyMemory {
		return h.id, h.err
	}
	// Others wait for the answer, so it must not depend on this caller's context.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), probeLimit)
	defer cancel()
	h.id, h.err = e.readHistory(ctx)
	h.checked = time.Now()
	return h.id, h.err
}

func (e *Engine) readHistory(ctx context.Context) (int64, error) {
	h, layout := &e.history, e.Layout()
	if newest := h.newest.Load(); newest != nil {
		found, err := e.lookup(ctx, e.Pool(), layout.RecordsOf(newest.key.BizID), []Record{{Key: newest.key}})
		if err != nil {
			return 0, err
		}
		if found[newest.key].token != newest.token {
			h.newest.CompareAndSwap(newest, nil)
			h.salt = rand.Int64()
		}
	}
	var incarnation string
	if e.Server() != nil {
		var err error
		if incarnation, err = e.Server().Incarnation(ctx, e.Pool(), layout.Records[0].Name); err != nil {
			return 0, err
		}
	}
	sum := fnv.New64a()
	_, _ = sum.Write([]byte(incarnation + "/" + strconv.FormatInt(h.salt, 10))) // it never fails
	return e.id ^ int64(sum.Sum64()), nil
}
