// Package redistoken issues one-time tokens for forms, and keeps them in Redis.
//
// Consuming a token is one atomic delete, outside any transaction. So at most
// one submit gets through, and one that then fails has used its token up: show
// the form again with a new one. Package token has no such gap.
package redistoken

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/store/token/internal/tokens"
)

// ErrInvalid means that a token has been used, has expired, or was never issued
// for that scope. It is permanent, and the same value as token.ErrInvalid.
var ErrInvalid = tokens.ErrInvalid

// Config configures an [Issuer]. The zero value is ready to use.
type Config struct {
	// TTL is how long a token is good for. The default is an hour.
	TTL time.Duration
	// Prefix goes before each Redis key. The default is "oncemill:token:".
	Prefix string
}

// Issuer issues and consumes tokens. It is safe for concurrent use.
type Issuer struct {
	client redis.UniversalClient
	ttl    time.Duration
	prefix string
}

// New returns an issuer that keeps its tokens in Redis. The caller still owns client.
func New(client redis.UniversalClient, cfg Config) (*Issuer, error) {
	if client == nil {
		return nil, errors.New("redistoken: the client is nil")
	}
	ttl, err := tokens.TTL(cfg.TTL)
	if err != nil {
		return nil, fmt.Errorf("redistoken: %w", err)
	}
	return &Issuer{client: client, ttl: ttl, prefix: cmp.Or(cfg.Prefix, "oncemill:token:")}, nil
}

// Issue returns a new unguessable token of letters and digits. It is good only
// for scope, which should name the form and the user, as in "checkout:42".
func (i *Issuer) Issue(ctx context.Context, scope string) (string, error) {
	token, key, err := tokens.New(scope)
	if err != nil {
		return "", err
	}
	if err := i.client.Set(ctx, i.name(key), 1, i.ttl).Err(); err != nil {
		return "", fmt.Errorf("redistoken: issue: %w: %w", oncemill.ErrUnavailable, err)
	}
	return token, nil
}

// Consume uses a token up, or returns [ErrInvalid]. Go on only if it returns
// nil. If Redis's answer is lost, the token may be gone although no call did.
func (i *Issuer) Consume(ctx context.Context, scope, token string) error {
	key, err := tokens.Key(scope, token)
	if err != nil {
		return err
	}
	switch n, err := i.client.Del(ctx, i.name(key)).Result(); {
	case err != nil:
		return fmt.Errorf("redistoken: consume: %w: %w", oncemill.ErrUnavailable, err)
	case n == 0:
		return ErrInvalid
	}
	return nil
}

func (i *Issuer) name(key []byte) string { return i.prefix + hex.EncodeToString(key) }
