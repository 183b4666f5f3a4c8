//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/oncemill/oncemill/middleware"
	"github.com/oncemill/oncemill/middleware/rediscache"
)

const memoryCacheKeys = 20_000

// openCache returns nil for "".
func openCache(name string) (middleware.Cache, error) {
	switch name {
	case "":
		return nil, nil
	case cacheMemory:
		return middleware.NewMemoryCache(memoryCacheKeys)
	}
	client, err := openRedis(name)
	if err != nil {
		return nil, err
	}
	return rediscache.New(client, rediscache.Config{})
}

// checkCache asks Redis once. The guard would pass over one that is not there,
// and the run would prove nothing about it.
func checkCache(ctx context.Context, name string) error {
	if name == "" || name == cacheMemory {
		return nil
	}
	client, err := openRedis(name)
	if err != nil {
		return err
	}
	defer client.Close()
	if err := client.Ping(ctx).Err(); err != nil {
		return fmt.Errorf("-cache: %w", err)
	}
	return nil
}

func init() { logging.Disable() }

func openRedis(rawURL string) (*redis.Client, error) {
	if u, err := parseServer("-cache", rawURL); err != nil || u.Hostname() == "" {
		return nil, errors.New("-cache must be redis://[user:password@]host[:port][/db], with a percent-encoded password")
	}
	opts, err := redis.ParseURL(rawURL)
	if err != nil {
		return nil, fmt.Errorf("-cache: %w", err)
	}
	return redis.NewClient(opts), nil
}
