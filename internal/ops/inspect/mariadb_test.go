package inspect_test

import "github.com/oncemill/oncemill/internal/testkit/testdb"

func init() { testdb.AlsoOnMariaDB() }
