package engine

import "github.com/oncemill/oncemill/internal/database/admin"

// Admin reads the settings and the schema of the store's database.
func (e *Engine) Admin() admin.Database { return admin.New(e.db.Pool(), e.db.Dialect()) }
