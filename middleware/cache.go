package middleware

import (
	"context"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/wire"
)

// Cache remembers keys that have committed. It may forget any of them at any
// time, and its errors change no result: the database always decides about a
// key that the cache does not know. Both methods must be quick, and safe for
// concurrent use.
type Cache interface {
	// Get returns what Set stored, or nil.
	Get(ctx context.Context, key string) ([]byte, error)
	Set(ctx context.Context, key string, value []byte) error
}

// NewMemoryCache returns an in-process cache of the last size keys, each kept
// for up to an hour. A key takes about 250 bytes.
func NewMemoryCache(size int) (Cache, error) {
	entries, err := lru.New[string, cacheEntry](size)
	if err != nil {
		return nil, fmt.Errorf("middleware: the cache size is %d, and must be at least 1", size)
	}
	return memoryCache{entries}, nil
}

type memoryCache struct {
	entries *lru.Cache[string, cacheEntry]
}

type cacheEntry struct {
	value []byte
	added time.Time
}

func (c memoryCache) Get(_ context.Context, key string) ([]byte, error) {
	if entry, ok := c.entries.Get(key); ok && time.Since(entry.added) < time.Hour {
		return entry.value, nil
	}
	return nil, nil
}

func (c memoryCache) Set(_ context.Context, key string, value []byte) error {
	c.entries.Add(key, cacheEntry{value, time.Now()})
	return nil
}

// cacheKey names the store and its history, so that a key never answers for another
// database, or for this one after it has been restored from a backup.
func cacheKey(history int64, key oncemill.Key) string {
	digest := wire.Digest(key)
	return hex.EncodeToString(append(binary.BigEndian.AppendUint64(make([]byte, 0, 32), uint64(history)), digest[:24]...))
}

// recall reports a duplicate that the cache knows. A replay or a mismatch is
// rare and worth the database's word.
func (g *Guard) recall(j *job) (engine.Outcome, bool) {
	if g.cfg.Cache == nil {
		return 0, false
	}
	history, err := g.engine.HistoryID(j.ctx)
	if err != nil {
		return 0, false // the claim that follows reports the database's trouble
	}
	j.cacheKey = cacheKey(history, j.record.Key)
	if j.letter != nil {
		return 0, false
	}
	fingerprint, err := g.cfg.Cache.Get(j.ctx, j.cacheKey)
	g.noteCache(j, err)
	return engine.Duplicate, err == nil && string(fingerprint) == string(j.record.Fingerprint)
}

// remember is called only after a commit. It leaves out a fingerprint that the
// record does not hold, so that the cache never answers what the database would not.
func (g *Guard) remember(j *job, outcome engine.Outcome) {
	if j.cacheKey != "" && !j.inexact && (outcome == engine.Applied || outcome == engine.Duplicate) {
		g.noteCache(j, g.cfg.Cache.Set(j.ctx, j.cacheKey, j.record.Fingerprint))
	}
}

func (g *Guard) noteCache(j *job, err error) {
	if err != nil {
		g.engine.Observe(j.ctx, j.event(oncemill.EventCacheFailed, err))
	}
}
