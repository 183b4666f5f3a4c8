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
	"github.com/oncemill/oncemill/internal/tables"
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
	table   *tables.Tokens
	ttl     time.Duration
	sweeper *tables.Sweeper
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
	if err := e.Allows(schema.Issuing); err != nil {
		return nil, fmt.Errorf("token: %w", err)
	}
	table := e.Tables().Tokens
	return &Issuer{engine: e, table: table, ttl: ttl, sweeper: table.NewSweeper()}, nil
}

// Issue returns a new unguessable token of letters and digits. It is good only
// for scope, which should name the form and the user, as in "checkout:42".
// If ctx carries a transaction of the store, the token commits with that.
func (i *Issuer) Issue(ctx context.Context, scope string) (string, error) {
	token, key, err := tokens.New(scope)
	if err != nil {
		return "", err
	}
	if tx, txErr := i.engine.TxFrom(ctx); txErr == nil {
		i.sweeper.TickIn(ctx, tx)
		err = i.table.AddIn(ctx, tx, key, i.ttl)
	} else {
		i.sweeper.Tick(ctx)
		err = backoff.Unavailable(i.table.Add(ctx, key, i.ttl))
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
	tx, err := i.engine.TxFrom(ctx)
	if err != nil {
		return err
	}
	key, err := tokens.Key(scope, token)
	if err != nil {
		return err
	}
	switch err := i.table.Consume(ctx, tx, key); {
	case errors.Is(err, tables.ErrNotFound):
		tx.RestsOnReads() // the caller may tell its user that the first submit has succeeded
		return ErrInvalid
	case err != nil:
		return fmt.Errorf("token: consume: %w", err)
	}
	return nil
}
