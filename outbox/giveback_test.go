package outbox_test

import (
	"bytes"
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/outbox"
	"github.com/oncemill/oncemill/store"
)

// onFailedRead is a log. The relay calls it, and waits, each time it cannot read the outbox.
type onFailedRead func()

func (f onFailedRead) Write(line []byte) (int, error) {
	if bytes.Contains(line, []byte("relay cannot read the outbox")) {
		f()
	}
	return len(line), nil
}

func TestRowsThatCannotBeReadDoNotWaitOutTheirLease(t *testing.T) {
	eachRig(t, func(t *testing.T, r rig) {
		r.add("t", keyed("first", "k"), keyed("second", "k"))
		failed, mended := make(chan struct{}, 1), make(chan struct{})
		log := onFailedRead(func() {
			select {
			case failed <- struct{}{}:
			default:
			}
			select {
			case <-mended:
			case <-t.Context().Done():
			}
		})
		var err error
		r.box, err = outbox.New(r.Store(store.Config{Logger: slog.New(slog.NewTextHandler(log, nil))}), outbox.Config{})
		require.NoError(t, err)

		// Of the relay's statements, only the read of the leased rows uses this column.
		r.MustExec("ALTER TABLE outbox_message RENAME COLUMN biz_type TO hidden")
		out := &sink{}
		r.relay(out, outbox.RelayConfig{Lease: time.Hour})
		<-failed
		require.Zero(t, r.Count("outbox_message WHERE lease_token <> 0 OR attempts <> 0"))
		r.MustExec("ALTER TABLE outbox_message RENAME COLUMN hidden TO biz_type")
		close(mended)
		r.awaitEmpty()
		assert.Equal(t, []string{"first", "second"}, out.ids())
	})
}

func TestARowThatCanNeverBeReadStopsNoOtherKey(t *testing.T) {
	eachRig(t, func(t *testing.T, r rig) {
		r.add("t", keyed("unreadable", "a"), keyed("good", "b"))
		r.MustExec("ALTER TABLE outbox_message ALTER attempts DROP NOT NULL")
		r.MustExec("UPDATE outbox_message SET attempts = NULL WHERE message_id = ?", []byte("unreadable"))
		out := &sink{}
		r.relay(out, outbox.RelayConfig{BatchSize: 1, Lease: time.Hour})
		out.await(t, 1)
		assert.Equal(t, []string{"good"}, out.ids())
	}, testdb.Postgres)
}
