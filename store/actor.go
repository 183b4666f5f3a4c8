package store

import (
	"context"

	"github.com/oncemill/oncemill/internal/tables"
)

// WithActor names the person or job on whose behalf ctx replays, discards, runs or parks a
// message. The name is stored with the change, and shows in the message's trace. Without
// it, the name is that of this program and its host. It is a label, and proves nothing.
func WithActor(ctx context.Context, name string) context.Context { return tables.WithActor(ctx, name) }
