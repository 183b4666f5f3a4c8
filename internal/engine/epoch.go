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

// restoreDetector notices that the database has gone back in time, as after a restore
// or a failover to a replica that lagged. It looks for two signs:
//
//   - The server, or its record table, is a new one. Every process sees that, even
//     one that starts afterwards.
//   - The record that this process committed last is gone, however that came about.
type restoreDetector struct {
	lastCommit atomic.Pointer[committedRecord]

	mu      sync.Mutex
	checked time.Time
	epoch   int64
	err     error
	// salt changes when the last commit is found missing.
	salt int64
}

type committedRecord struct {
	key   oncemill.Key
	token int64
}

func (d *restoreDetector) noteCommit(key oncemill.Key, token int64) {
	d.lastCommit.Store(&committedRecord{key, token})
}

// epochTrust is how long one check is trusted. No restore is as quick.
const epochTrust = time.Second

// Epoch returns a number that changes whenever records that had committed may be
// gone. A cache puts it in its keys, and so forgets what the database has lost. Epoch
// asks the database at most once a second.
func (e *Engine) Epoch(ctx context.Context) (int64, error) {
	d := &e.restores
	d.mu.Lock()
	defer d.mu.Unlock()
	if time.Since(d.checked) < epochTrust {
		return d.epoch, d.err
	}
	// Others wait for the answer, so it must not depend on this caller's context.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), probeLimit)
	defer cancel()
	d.epoch, d.err = e.readEpoch(ctx)
	d.checked = time.Now()
	return d.epoch, d.err
}

func (e *Engine) readEpoch(ctx context.Context) (int64, error) {
	d := &e.restores
	if last := d.lastCommit.Load(); last != nil {
		stillThere, err := e.wroteRecord(ctx, last.token, last.key)
		if err != nil {
			return 0, err
		}
		if !stillThere {
			d.lastCommit.CompareAndSwap(last, nil)
			d.salt = rand.Int64()
		}
	}
	incarnation, err := e.tables.Records.Incarnation(ctx)
	if err != nil {
		return 0, err
	}
	sum := fnv.New64a()
	_, _ = sum.Write([]byte(incarnation + "/" + strconv.FormatInt(d.salt, 10))) // it never fails
	return e.id ^ int64(sum.Sum64()), nil
}
