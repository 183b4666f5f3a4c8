package outbox

import (
	"github.com/oncemill/oncemill/internal/outboxdb"
)

// RabbitMQ cannot keep a message whose topic has no group, so its row stays in
// the outbox, perhaps for good. The relay sets such a row aside: it leaves its
// key, whose other topics then go on. To keep the order within the topic, the
// key's later rows of that topic are set aside behind it, until it has been sent.

// noGroup deals with lanes whose first row was refused for want of a group.
func (t *tally) noGroup(lanes []lane, err error) {
	var fresh, waiting []lane
	for _, l := range lanes {
		if l[0].IsAside() {
			waiting = append(waiting, l)
		} else {
			fresh = append(fresh, l)
		}
	}
	t.failed(waiting, err)
	t.setAside(fresh)
}

// followAside sets aside each first row that might overtake a row already set
// aside, and returns the other lanes. No publish of t may be under way.
func (t *tally) followAside(lanes []lane) (others []lane) {
	if len(t.asideKeys) == 0 {
		return lanes
	}
	var followers []lane
	for _, l := range lanes {
		if !l[0].IsAside() && t.asideKeys[l[0].AsideKey()] {
			followers = append(followers, l)
		} else {
			others = append(others, l)
		}
	}
	t.setAside(followers)
	return others
}

// setAside moves the first row of each lane. The rest of a lane goes on only
// once the table has that change, as it does only once the broker has a row.
func (t *tally) setAside(lanes []lane) {
	ctx := t.run.recording
	byKey := map[string][]lane{}
	for _, l := range lanes {
		key := l[0].AsideKey()
		byKey[key] = append(byKey[key], l)
	}
	for key, lanes := range byKey {
		rows := make([]*outboxdb.Row, len(lanes))
		for i, l := range lanes {
			rows[i] = l[0]
		}
		moved, err := t.lease.SetAside(ctx, key, rows)
		if err != nil {
			t.run.box.engine.Logger().WarnContext(ctx, "relay cannot set aside the rows of a topic that has no group", "topic", rows[0].Topic, "error", err)
		}
		if !moved {
			t.skipped(lanes)
			continue
		}
		t.mu.Lock()
		t.asideKeys[key] = true
		t.advance(lanes)
		t.mu.Unlock()
	}
}
