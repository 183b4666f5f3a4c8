package tables

import "github.com/oncemill/oncemill/internal/database"

// Responses is the http_response table.
type Responses struct{ db *database.DB }

func newResponses(db *database.DB) *Responses { return &Responses{db: db} }
