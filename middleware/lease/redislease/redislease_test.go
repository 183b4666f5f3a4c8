package redislease

import (
	"context"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/internal/testkit/testenv"
	"github.com/oncemill/oncemill/middleware/lease/internal/leasing"
)

// The suite that all backends share is in package lease.
func TestScripts(t *testing.T) {
	opts, err := redis.ParseURL(testenv.URL(t, testenv.Redis))
	require.NoError(t, err)
	client := redis.NewClient(opts)
	defer client.Close()
	ctx, b := t.Context(), backend{client, testenv.Name("lease")}
	key := b.prefix + "01"
	defer client.Del(context.Background(), key)
	request := leasing.Request{Digest: []byte{1}, Holder: 1<<62 + 1, TTL: time.Hour, Retention: 10 * time.Hour}
	acquire := func(c leasing.Request, want leasing.State) int64 {
		state, grant, err := b.Acquire(ctx, c)
		require.NoError(t, err)
		require.Equal(t, want, state)
		return grant.Fence
	}

	var highest int64
	for range 500 {
		highest = acquire(request, leasing.Acquired)
		require.NoError(t, b.Release(ctx, request))
	}
	require.NoError(t, client.Del(ctx, key).Err())
	fence := acquire(request, leasing.Acquired)
	assert.Greater(t, fence, highest, "quick runs must not take a fence past the clock")
	assert.Equal(t, fence, acquire(request, leasing.Acquired), "the client may send a script twice")
	assert.InDelta(t, 11, client.TTL(ctx, key).Val().Hours(), 0.4)
	other := request
	other.Holder += 2 // the same as a float64
	acquire(other, leasing.Busy)

	require.NoError(t, client.Del(ctx, key).Err()) // as an eviction would
	ours, err := b.Renew(ctx, request)
	require.NoError(t, err)
	assert.False(t, ours)
	for range 2 {
		ours, err = b.Finish(ctx, request)
		require.NoError(t, err)
		assert.True(t, ours)
	}
	require.NoError(t, b.Release(ctx, request))
	acquire(other, leasing.Done)
	assert.InDelta(t, 10, client.TTL(ctx, key).Val().Hours(), 0.4)

	_, err = New(nil, Config{})
	assert.ErrorContains(t, err, "client is nil")
}
