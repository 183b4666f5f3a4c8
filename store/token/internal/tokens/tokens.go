// Package tokens is what the SQL and Redis one-time tokens share.
package tokens

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/wire"
)

// ErrInvalid does not say which fault it was, because a used token leaves no trace.
var ErrInvalid = oncemill.Permanent(errors.New("oncemill: the token is used, expired or unknown"))

var errNoScope = errors.New("oncemill: a token's scope is empty: name the form and its user")

// maxBytes is far more than any issued token has.
const maxBytes = 128

// TTL checks a configured lifetime, and fills in the default.
func TTL(ttl time.Duration) (time.Duration, error) {
	if ttl != 0 && ttl < time.Millisecond {
		return 0, fmt.Errorf("the TTL is %s, and must be at least 1ms", ttl)
	}
	return cmp.Or(ttl, time.Hour), nil
}

// New returns a token of at least 128 random bits, and the key to store it under.
func New(scope string) (token string, key []byte, err error) {
	token = rand.Text()
	key, err = Key(scope, token)
	return token, key, err
}

// Key is a digest, so that reading the store reveals no usable token.
func Key(scope, token string) ([]byte, error) {
	switch {
	case scope == "":
		return nil, errNoScope
	case token == "" || len(token) > maxBytes:
		return nil, ErrInvalid
	}
	return wire.Sum([]byte(scope), []byte(token)), nil
}
