package outboxdb

import (
	"context"
	"fmt"
	"time"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/wire"
)

// ListParked returns a page of parked rows, by id.
func (t Table) ListParked(ctx context.Context, f engine.Filter) ([]engine.Parked, error) {
	if f.Consumer != "" {
		return nil, nil // an outbox row belongs to no consumer
	}
	page, args, err := f.Page()
	if err != nil {
		return nil, err
	}
	var list []engine.Parked
	err = t.engine.Query(ctx, t.engine.Pool(), func(scan dbconn.Scan) error {
		var r Row
		var p engine.Parked
		var parkedAt int64
		if err := scan(append(r.dest(), dbconn.Text(&p.Error), &parkedAt)...); err != nil {
			return err
		}
		// Metadata that cannot be read is why such a row was parked.
		p.Message, _ = r.Message()
		executeTime, _ := wire.ExecuteTime(p.Message.Metadata)
		p.Key = oncemill.Key{BizType: r.BizType, BizID: r.BizID, ExecuteTime: executeTime}
		p.ID, p.Topic, p.Attempts, p.ParkedAt = r.ID, r.Topic, r.Attempts, time.UnixMilli(parkedAt).UTC()
		list = append(list, p)
		return nil
	}, "SELECT "+rowColumns+", last_error, "+fmt.Sprintf(t.syntax.ToMillis, "due_at")+
		" FROM "+t.name+" WHERE state = "+Parked+" AND "+page, args...)
	return list, err
}

// Retry makes a parked row ready, with all its attempts.
func (t Table) Retry(ctx context.Context, id int64) error {
	return engine.Found(t.update(ctx, []int64{id}, "state = "+Ready+", attempts = 0, due_at = "+t.syntax.Now, "state = "+Parked))
}

// Discard removes a parked row.
func (t Table) Discard(ctx context.Context, id int64) error {
	return engine.Found(t.delete(ctx, []int64{id}, "state = "+Parked))
}
