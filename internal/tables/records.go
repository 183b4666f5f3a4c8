package tables

import "github.com/oncemill/oncemill/internal/database"

// Records is the idempotent_record tables, one per shard, and their archive.
type Records struct{ db *database.DB }

func newRecords(db *database.DB) *Records { return &Records{db: db} }
