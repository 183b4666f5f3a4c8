package tables

import "github.com/oncemill/oncemill/internal/database"

// DeadLetters is the dead_letter table.
type DeadLetters struct{ db *database.DB }

func newDeadLetters(db *database.DB) *DeadLetters { return &DeadLetters{db: db} }
