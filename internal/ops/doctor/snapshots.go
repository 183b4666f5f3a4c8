package doctor

import (
	"context"
	"fmt"
	"time"

	"github.com/oncemill/oncemill/internal/database/schema"
	"github.com/oncemill/oncemill/internal/ops/display"
)

// A snapshot is worth naming once it has outlasted any ordinary transaction, or
// has seen enough traffic. The server's count of deleted rows lags, and hides a
// session's age from other users, so no one measure is enough.
const (
	longSnapshot = time.Minute
	manyWriters  = 10_000
	manyDead     = 10_000
	// deadWriters is the least that the relay's own statements need to leave manyDead rows.
	deadWriters = 10
	maxKeepers  = 5
)

// snapshots names whatever keeps sent messages from being cleared out of the outbox.
func (r *Report) snapshots(ctx context.Context, db Database, layout schema.Layout) {
	keepers, err := db.OutboxKeepers(ctx, layout)
	if err != nil {
		r.unfinished("snapshots", err)
		return
	}
	named := 0
	for _, k := range keepers {
		if named == maxKeepers || (k.Age < longSnapshot && k.Behind < manyWriters && (k.Dead < manyDead || k.Behind < deadWriters)) {
			continue
		}
		named++
		held := fmt.Sprintf("%s holds a snapshot from %s ago", k.Who, display.Count(k.Behind, "transaction"))
		if k.Age > 0 {
			held += fmt.Sprintf(", for %s", k.Age)
		}
		r.Add(Warn, "snapshots", held+", so the outbox keeps every row deleted since, and grows", k.Remedy)
	}
}
