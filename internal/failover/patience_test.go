package failover_test

import (
	"time"

	"github.com/oncemill/oncemill/internal/dbconn"
)

func init() { dbconn.Patience = time.Second }
