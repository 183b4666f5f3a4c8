package engine

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/oncemill/oncemill"
)

// ErrNoTx means that a context carries no open transaction.
var ErrNoTx = errors.New("oncemill: the context carries no open transaction: " +
	"use the context of a guarded message, or the one from Store.Once or Store.InTx")

var errNested = errors.New("oncemill: the context already carries a transaction of this store, " +
	"and a second could wait for it forever: use store.Tx, and install one guard per handler")

// Scope is one handler's share of a transaction.
type Scope struct {
	Tx *Tx
	// Key is the operation being applied, or zero.
	Key     oncemill.Key
	outputs atomic.Int64
	// named holds an *atomic.Int64 for each name.
	named sync.Map
}

// NextOutput numbers the messages that the handler sends, from 0.
func (s *Scope) NextOutput() int64 { return s.outputs.Add(1) - 1 }

// NextOutputOf numbers the messages that the handler sends under one name, from 0.
func (s *Scope) NextOutputOf(name string) int64 {
	count, _ := s.named.LoadOrStore(name, new(atomic.Int64))
	return count.(*atomic.Int64).Add(1) - 1
}

type scopeKey struct{}

// Enter returns a context that carries t on behalf of key.
func (t *Tx) Enter(ctx context.Context, key oncemill.Key) context.Context {
	return context.WithValue(ctx, scopeKey{}, &Scope{Tx: t, Key: key})
}

// ScopeFrom returns the scope that ctx carries, while its transaction is open.
func ScopeFrom(ctx context.Context) (*Scope, error) {
	s, ok := ctx.Value(scopeKey{}).(*Scope)
	if !ok || s.Tx.ended.Load() {
		return nil, ErrNoTx
	}
	return s, nil
}

// RefuseNesting returns an error if ctx carries an open transaction of e.
func (e *Engine) RefuseNesting(ctx context.Context) error {
	if s, err := ScopeFrom(ctx); err == nil && s.Tx.engine == e {
		return errNested
	}
	return nil
}

// TxFrom returns the open transaction of e that ctx carries.
func (e *Engine) TxFrom(ctx context.Context) (*Tx, error) {
	scope, err := ScopeFrom(ctx)
	if err != nil {
		return nil, err
	}
	if scope.Tx.engine != e {
		return nil, errors.New("oncemill: the context's transaction belongs to another store")
	}
	return scope.Tx, nil
}
