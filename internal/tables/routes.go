package tables

import (
	"context"
	"time"

	"github.com/oncemill/oncemill/internal/database"
	"github.com/oncemill/oncemill/internal/database/dbconn"
)

// Routes is the outbox_route table. A topic gets its row before its first message is
// sent, and from then on the row overrules every relay's configuration.
type Routes struct {
	db  *database.DB
	sql struct{ read string }
}

// Route is one row.
type Route struct {
	Topic, Broker string
	// Previous and SwitchedAt are zero until the first switch.
	Previous   string
	SwitchedAt time.Time
	// MovingTo names the next broker while a switch has paused the topic, and is else empty.
	MovingTo string
}

func newRoutes(db *database.DB) *Routes {
	t, render := &Routes{db: db}, renderer(db, db.Layout().Routes())
	t.sql.read = render(`
		SELECT topic, broker, previous, switched_at, moving_to, paused_until > {{millis now}} FROM {{table}} WHERE ... ORDER BY topic`)
	return t
}

// All returns every route, by topic.
func (t *Routes) All(ctx context.Context) ([]Route, error) {
	return t.read(ctx, withList(t.sql.read, "1 = 1", 1))
}

func (t *Routes) read(ctx context.Context, statement string, args ...any) (routes []Route, err error) {
	err = t.db.Query(ctx, t.db.Pool(), func(scan dbconn.Scan) error {
		var r Route
		var switchedAt int64
		var paused bool
		err := scan(dbconn.Text(&r.Topic), dbconn.Text(&r.Broker), dbconn.Text(&r.Previous), &switchedAt, dbconn.Text(&r.MovingTo), &paused)
		if switchedAt != 0 {
			r.SwitchedAt = time.UnixMilli(switchedAt).UTC()
		}
		if !paused {
			r.MovingTo = ""
		}
		routes = append(routes, r)
		return err
	}, statement, args...)
	return routes, err
}
