package tables

import "github.com/oncemill/oncemill/internal/database"

// Outbox is the outbox_message table.
type Outbox struct{ db *database.DB }

func newOutbox(db *database.DB) *Outbox { return &Outbox{db: db} }
