// Package seed fills a store with what an operator looks at, for tests.
package seed

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/database/dialect"
	"github.com/oncemill/oncemill/internal/database/schema"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/ops/kept"
	"github.com/oncemill/oncemill/internal/tables"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/internal/wire"
	"github.com/oncemill/oncemill/store"
)

// Store writes through the library's own statements. It is not for concurrent use.
type Store struct {
	*store.Store
	Engine *engine.Engine
	// Layout names the tables, for a test's own SQL.
	Layout schema.Layout
	db     *testdb.DB
	t      *testing.T
}

// New opens a store on db.
func New(t *testing.T, db *testdb.DB, cfg store.Config) Store {
	st := db.Store(cfg)
	layout, err := schema.NewLayout(cfg.TablePrefix, cfg.Shards)
	require.NoError(t, err)
	return Store{st, engine.Of(st), layout, db, t}
}

// Message is the content of a row. Its bizType is "order".
type Message struct {
	Consumer, BizID, Topic, Error, Payload string
	Metadata                               message.Metadata
	// Due delays an outbox row.
	Due time.Time
}

// Applied records a key.
func (s Store) Applied(key oncemill.Key) {
	s.t.Helper()
	applied, err := s.Once(s.t.Context(), key, func(context.Context) error { return nil })
	require.NoError(s.t, err)
	require.True(s.t, applied)
}

// Dead parks a dead letter after 3 attempts.
func (s Store) Dead(m Message) tables.Ref {
	s.t.Helper()
	msg := message.NewMessage("m-"+m.BizID, []byte(m.Payload))
	msg.Metadata = m.Metadata
	require.NoError(s.t, kept.Of(s.Engine).Park(s.t.Context(), kept.Letter{
		LetterKey: m.letterKey(), Key: m.key(),
		Topic: m.Topic, Message: msg, Reason: Reason(m.BizID), Err: errors.New(m.Error), Attempts: 3,
	}))
	return tables.Ref{Source: tables.FromConsumer, ID: s.lastID(s.Layout.DeadLetters())}
}

// Reason is what the guard gives a letter whose handler failed.
func Reason(bizID string) string {
	if tables.IsStandIn(bizID) {
		return tables.ReasonNoKey
	}
	return tables.ReasonFailed
}

// Pending adds an outbox row, and returns its id.
func (s Store) Pending(m Message) int64 {
	s.t.Helper()
	row := tables.OutboxRow{
		Topic: m.Topic, MessageID: "m-" + m.BizID, BizID: m.BizID, BizType: "order", OrderingKey: m.BizID,
		Metadata: wire.EncodeMetadata(m.Metadata), Payload: []byte(m.Payload),
	}
	if !m.Due.IsZero() {
		row.Due = m.Due.UnixMilli()
	}
	require.NoError(s.t, s.Engine.InTx(s.t.Context(), func(ctx context.Context, tx *engine.Tx) error {
		return s.Engine.Tables().Outbox.Insert(ctx, tx, []tables.OutboxRow{row})
	}))
	return s.lastID(s.Layout.Outbox())
}

// Retrying adds an outbox row that has failed once.
func (s Store) Retrying(m Message) {
	s.t.Helper()
	id, lease := s.leased(m)
	require.NoError(s.t, lease.Postpone(s.t.Context(), []int64{id}, time.Hour, 1, errors.New(m.Error)))
}

// Refused adds a parked outbox row.
func (s Store) Refused(m Message) tables.Ref {
	s.t.Helper()
	id, lease := s.leased(m)
	parked, err := lease.Park(s.t.Context(), id, errors.New(m.Error))
	require.NoError(s.t, err)
	require.True(s.t, parked)
	return tables.Ref{Source: tables.FromOutbox, ID: id}
}

func (s Store) leased(m Message) (int64, tables.OutboxLease) {
	id := s.Pending(m)
	lease, rows, err := s.Engine.Tables().Outbox.Lease(s.t.Context(), []int64{id}, time.Hour)
	require.NoError(s.t, err)
	require.Len(s.t, rows, 1)
	return id, lease
}

// Backdate sets created_at in the rows of a table that have the id.
func (s Store) Backdate(table, bizID string, to time.Time) {
	s.t.Helper()
	at := dialect.Handle(s.db.Dialect).Unwrap().Syntax().FromMillis
	s.db.MustExec("UPDATE "+table+" SET created_at = "+at+" WHERE biz_id = ?", to.UnixMilli(), []byte(bizID))
}

func (s Store) lastID(table string) (id int64) {
	require.NoError(s.t, s.db.QueryRowContext(s.t.Context(), "SELECT max(id) FROM "+table).Scan(&id))
	return id
}
