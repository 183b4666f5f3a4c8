package tables

import "github.com/oncemill/oncemill/internal/database"

// Leases is the effect_lease table.
type Leases struct{ db *database.DB }

func newLeases(db *database.DB) *Leases { return &Leases{db: db} }
