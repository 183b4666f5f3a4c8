package failover_test

import (
	"time"

	"github.com/oncemill/oncemill/internal/database/dbconn"
)

func init() { dbconn.Patience = time.Second }
