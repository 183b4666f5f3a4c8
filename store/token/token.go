// Package token issues one-time tokens for forms, and keeps them in the store.
//
// Put a token in the form when it is shown, and consume it in the transaction
// that handles the submit. Of any number of submits, one commits. One that rolls
// back leaves the token good for another try.
//
// Package redistoken keeps tokens in Redis instead.
package token

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/oncemill/oncemill/internal/backoff"
	"github.com/oncemill/oncemill/internal/database/schema"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/expiry"
	"github.com/oncemill/oncemill/store"
	"github.com/oncemill/oncemill/store/token/internal/tokens"
)

// ErrInvalid means that a token has been used, has expired, or was never issued
// for that scope. It is permanent.
var ErrInvalid = tokens.ErrInvalid

// Config configures an [Issuer]. The zero value is ready to use.
type Config struct {
	// TTL is how long a token is good for. The default is an hour.
	TTL time.Duration
}

// Issuer issues and consumes tokens. It is safe for concurrent use.
type Issuer struct {
	engine  *engine.Engine
	table   string
	ttl     time.Duration
	sweeper *expiry.Sweeper
}

// New returns an issuer that keeps its tokens in st. Expired tokens are removed
// as new ones are issued.
func New(st *store.Store, cfg Config) (*Issuer, error) {
	if st == nil {
		return nil, errors.New("token: the store is nil")
	}
	ttl, err := tokens.TTL(cfg.TTL)
	if err != nil {
		return nil, fmt.Errorf("token: %w", err)
	}
	e := engine.Of(st)
	if err := e.Layout().Allows(schema.Issuing); err != nil {
		return nil, fmt.Errorf("token: %w", err)
	}
	table := e.Layout().Tokens()
	return &Issuer{engine: e, table: table, ttl: ttl, sweeper: expiry.New(e, table)}, nil
}

// Issue returns a new unguessable token of letters and digits. It is good only
// for scope, which should name the form and the user, as in "checkout:42".
// If ctx carries a transaction of the store, the token commits with that.
func (i *Issuer) Issue(ctx context.Context, scope string) (string, error) {
	token, key, err := tokens.New(scope)
	if err != nil {
		return "", err
	}
	e := i.engine
	insert := "INSERT INTO " + i.table + " (entry_key, expires_at) VALUES (?, " + e.Syntax().NowPlus + ")"
	if tx, txErr := e.TxFrom(ctx); txErr == nil {
		i.sweeper.TickIn(ctx, tx)
		_, err = e.Exec(ctx, tx, insert, key, i.ttl.Milliseconds())
	} else {
		i.sweeper.Tick(ctx)
		_, err = e.Write(ctx, insert, key, i.ttl.Milliseconds())
		err = backoff.Unavailable(err)
	}
	if err != nil {
		return "", fmt.Errorf("token: issue: %w", err)
	}
	return token, nil
}

// Consume uses a token up in the transaction that ctx carries, such as that of
// [store.Store.InTx], or returns [ErrInvalid]. It waits for another transaction
// that is consuming the same token, and succeeds if that one rolls back.
func (i *Issuer) Consume(ctx context.Context, scope, token string) error {
	e := i.engine
	tx, err := e.TxFrom(ctx)
	if err != nil {
		return err
	}
	key, err := tokens.Key(scope, token)
	if err != nil {
		return err
	}
	switch n, err := e.Exec(ctx, tx, expiry.Delete(e, i.table)+" WHERE entry_key = ? AND expires_at > "+e.Syntax().Now, key); {
	case err != nil:
		return fmt.Errorf("token: consume: %w", err)
	case n == 0:
		tx.RestsOnReads() // the caller may tell its user that the first submit has succeeded
		return ErrInvalid
	}
	return nil
}
