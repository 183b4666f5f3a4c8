package sqlite

import "github.com/oncemill/oncemill/internal/sqlitename"

func init() { sqlitename.Restore() }
