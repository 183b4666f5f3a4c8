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

// memoryCache checks the age of an entry itself. The library's expirable.LRU starts a
// goroutine that nothing can stop, so every cache would leak one, with all its entries.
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

// cacheKey names the store and its epoch, so that a key never answers for another
// database, or for this one after it has been restored from a backup.
func cacheKey(epoch int64, key oncemill.Key) string {
	digest := wire.Digest(key)
	return hex.EncodeToString(append(binary.BigEndian.AppendUint64(make([]byte, 0, 32), uint64(epoch)), digest[:24]...))
}

// checkCache reports whether the cache knows the message as a duplicate. Replays and
// mismatches are rare, so they are always left to the database.
func (g *Guard) checkCache(j *job) bool {
	if g.cfg.Cache == nil {
		return false
	}
	epoch, err := g.engine.Epoch(j.Ctx)
	if err != nil {
		return false // the claim that follows reports the database's trouble
	}
	j.cacheKey = cacheKey(epoch, j.claim.Record.Key)
	if j.Letter != nil {
		return false
	}
	fingerprint, err := g.cfg.Cache.Get(j.Ctx, j.cacheKey)
	g.reportCacheError(j, err)
	return err == nil && string(fingerprint) == string(j.claim.Record.Fingerprint)
}

// addToCache is called only after a commit. It leaves out a fingerprint that the
// record does not hold, so that the cache never answers what the database would not.
func (g *Guard) addToCache(j *job, outcome engine.Outcome) {
	if j.cacheKey != "" && !j.inexact && (outcome == engine.Applied || outcome == engine.Duplicate) {
		g.reportCacheError(j, g.cfg.Cache.Set(j.Ctx, j.cacheKey, j.claim.Record.Fingerprint))
	}
}

func (g *Guard) reportCacheError(j *job, err error) {
	if err != nil {
		g.engine.Observe(j.Ctx, j.Event(oncemill.EventCacheFailed, err))
	}
}
