package engine

import (
	"context"
	"errors"
)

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
