package engine

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/database/dbconn"
)

// Parked has the fields of store.Parked.
type Parked struct {
	ID        int64
	Key       oncemill.Key
	Topic     string
	Message   *message.Message
	Error     string
	Attempts  int
	ParkedAt  time.Time
	Replaying bool
	Reason    string
}

// Filter has the fields of store.Filter.
type Filter struct {
	BizID    string
	Consumer string
	Topic    string
	AfterID  int64
	Limit    int
}

const (
	defaultPage = 100
	maxPage     = 1000
)

// Page returns the end of a SELECT, from its conditions to its limit.
func (f Filter) Page() (string, []any, error) {
	if f.Limit < 0 || f.Limit > maxPage {
		return "", nil, fmt.Errorf("oncemill: Filter.Limit is %d, and must be from 1 to %d", f.Limit, maxPage)
	}
	where, args := "id > ?", []any{f.AfterID}
	for _, c := range [...][2]string{{"biz_id", f.BizID}, {"consumer", f.Consumer}, {"topic", f.Topic}} {
		if c[1] != "" {
			where, args = where+" AND "+c[0]+" = ?", append(args, []byte(c[1]))
		}
	}
	return where + " ORDER BY id LIMIT ?", append(args, cmp.Or(f.Limit, defaultPage)), nil
}

// Recorded reports whether key has a record.
func (e *Engine) Recorded(ctx context.Context, q dbconn.Querier, key oncemill.Key) (bool, error) {
	found, err := e.findExisting(ctx, q, []Record{{Key: key}})
	return len(found) > 0, err
}

// Found turns a statement that changed no row into [ErrNotFound].
func Found(changed int64, err error) error {
	if err == nil && changed == 0 {
		return ErrNotFound
	}
	return err
}
