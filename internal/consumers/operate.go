package consumers

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/tables"
)

var (
	// ErrUnknown means that the registry has no such name.
	ErrUnknown = errors.New("no such consumer")
	// ErrBadName means that no registry could take a name.
	ErrBadName = errors.New("unusable name")
)

func checkName(what, name string) error {
	if name == "" || len(name) > oncemill.MaxConsumerBytes {
		return fmt.Errorf("%w: %s must be 1 to %d bytes", ErrBadName, what, oncemill.MaxConsumerBytes)
	}
	return nil
}

// Find returns the row of a consumer that a person may change.
func Find(ctx context.Context, e *engine.Engine, name string) (tables.Consumer, error) {
	row, exists, err := e.Tables().Consumers.Find(ctx, nil, name)
	return row, cmp.Or(err, changeable(name, row, exists))
}

func changeable(name string, row tables.Consumer, exists bool) error {
	switch {
	case !exists:
		return fmt.Errorf("%w: %.255q", ErrUnknown, name)
	case row.MergedInto != "":
		return fmt.Errorf("the consumer %q has been merged into %q", name, row.MergedInto)
	}
	return nil
}

// SetPaused pauses or resumes a consumer in every process, and returns its row as it was.
// A change goes into the history, under the name from [tables.WithActor].
func SetPaused(ctx context.Context, e *engine.Engine, name string, paused bool) (tables.Consumer, error) {
	state, kind := tables.ConsumerActive, tables.HistoryResumed
	if paused {
		state, kind = tables.ConsumerPaused, tables.HistoryPaused
	}
	before, err := change(ctx, e, name, func(ctx context.Context, tx *engine.Tx, row tables.Consumer) error {
		if err := e.Tables().Consumers.SetState(ctx, tx, name, state, ""); err != nil || row.State == state {
			return err
		}
		return e.Tables().History.AddIn(ctx, tx, tables.HistoryEntry{Kind: kind, Key: oncemill.Key{Consumer: name}, Topic: row.Topic})
	})
	if err == nil {
		e.Tables().History.LimitActions(ctx)
	}
	return before, err
}

// Assign gives a name to another service. Processes of the old service
// that are running carry on, but no new one starts.
func Assign(ctx context.Context, e *engine.Engine, name, service string) error {
	if err := checkName("a service's name", service); err != nil {
		return err
	}
	_, err := change(ctx, e, name, func(ctx context.Context, tx *engine.Tx, _ tables.Consumer) error {
		return e.Tables().Consumers.Assign(ctx, tx, name, service)
	})
	return err
}

func change(ctx context.Context, e *engine.Engine, name string, write func(context.Context, *engine.Tx, tables.Consumer) error,
) (before tables.Consumer, err error) {
	err = e.Maintain(ctx, func(ctx context.Context, tx *engine.Tx) (err error) {
		var exists bool
		before, exists, err = e.Tables().Consumers.Lock(ctx, tx, name)
		if err = cmp.Or(err, changeable(name, before, exists)); err != nil {
			return err
		}
		return write(ctx, tx, before)
	})
	return before, err
}
