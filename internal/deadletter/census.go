package deadletter

import (
	"context"
	"fmt"
	"time"

	"github.com/oncemill/oncemill/internal/database/dbconn"
)

// Backlog is one consumer's dead letters.
type Backlog struct {
	Consumer string
	Letters  int64
	// NewestAge is the time since the latest of them was first parked.
	NewestAge time.Duration
}

// Census returns the backlog of each consumer that has one, by name. It reads
// the whole table once.
func (t Table) Census(ctx context.Context) ([]Backlog, error) {
	syntax := t.engine.Syntax()
	ms := func(expr string) string { return "(" + fmt.Sprintf(syntax.ToMillis, expr) + ")" }
	var list []Backlog
	err := t.engine.Query(ctx, t.engine.Pool(), func(scan dbconn.Scan) error {
		var b Backlog
		var age int64
		if err := scan(dbconn.Text(&b.Consumer), &b.Letters, &age); err != nil {
			return err
		}
		b.NewestAge = time.Duration(max(age, 0)) * time.Millisecond
		list = append(list, b)
		return nil
	}, "SELECT consumer, count(*), "+ms(syntax.Now)+" - "+ms("max(created_at)")+" FROM "+t.name+" GROUP BY consumer ORDER BY consumer")
	return list, err
}
