package sqlite

import "github.com/oncemill/oncemill/internal/database/sqlitename"

func init() { sqlitename.Restore() }
