// Package outbox publishes a message if and only if its transaction commits.
//
// An [Outbox] writes messages to a table inside the caller's transaction, and a
// [Relay] moves them from there to any Watermill publisher: at least once, and
// in order per key.
package outbox

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/database/schema"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/relay"
	"github.com/oncemill/oncemill/internal/tables"
	"github.com/oncemill/oncemill/internal/wire"
	"github.com/oncemill/oncemill/store"
)

// Config configures an [Outbox]. The zero value is ready to use.
type Config struct {
	// MaxPayloadBytes is the largest payload accepted. The default, 1,000,000,
	// fits the default limits of every supported broker.
	MaxPayloadBytes int
	// MaxMetadataBytes limits the names and values of one message's metadata,
	// added together. The default is 30,000.
	MaxMetadataBytes int
}

// Outbox adds messages to the outbox table. As a [message.Publisher] it uses the
// transaction in each message's context: the guard's, or one from [store.Store.InTx]
// or [store.Store.Once]. It is safe for concurrent use.
type Outbox struct {
	engine *engine.Engine
	table  *tables.Outbox
	cfg    Config
	waker  *relay.Waker
	// timersDenied is set if the database user may not cancel or move timers.
	timersDenied error
}

// New returns the outbox of st.
func New(st *store.Store, cfg Config) (*Outbox, error) {
	switch {
	case st == nil:
		return nil, errors.New("outbox: the store is nil")
	case cfg.MaxPayloadBytes < 0:
		return nil, errors.New("outbox: MaxPayloadBytes is negative")
	case cfg.MaxMetadataBytes < 0:
		return nil, errors.New("outbox: MaxMetadataBytes is negative")
	}
	cfg.MaxPayloadBytes = cmp.Or(cfg.MaxPayloadBytes, 1_000_000)
	cfg.MaxMetadataBytes = cmp.Or(cfg.MaxMetadataBytes, 30_000)
	e := engine.Of(st)
	table := e.Tables().Outbox
	return &Outbox{engine: e, table: table, cfg: cfg, waker: relay.NewWaker(table), timersDenied: e.Allows(schema.Timing)}, nil
}

// Publish adds messages in the transaction that their context carries. Give a
// new message that context with SetContext. If one message is refused, none is added.
// The insert travels as one from [store.Queue] does.
func (o *Outbox) Publish(topic string, msgs ...*message.Message) error {
	var tx *engine.Tx
	for _, msg := range msgs {
		if msg == nil {
			return errNilMessage
		}
		scope, err := engine.ScopeFrom(msg.Context())
		switch {
		case err != nil:
			return fmt.Errorf("outbox: call msg.SetContext first: %w", err)
		case scope.Tx.Engine() != o.engine:
			return errors.New("outbox: the context's transaction belongs to another store")
		case tx != nil && scope.Tx != tx:
			return errors.New("outbox: the messages carry different transactions")
		}
		tx = scope.Tx
	}
	if tx == nil {
		return nil
	}
	tx.AfterCommit(o.waker.RowsCommitted)
	return o.add(tx, topic, msgs)
}

// Close does nothing. An outbox holds no resources.
func (o *Outbox) Close() error { return nil }

// Tx is a transaction of the caller's, such as a *sql.Tx. Rollback is never
// called: it is here so that a *sql.DB cannot be passed by mistake.
type Tx interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	Rollback() error
}

// Publisher returns a publisher that adds messages in tx, which must be on the
// store's database. If one message of a call is refused, none is added, and tx
// can still be used. A call ends with its first message's context, or after a
// minute if that has no deadline.
func (o *Outbox) Publisher(tx Tx) message.Publisher { return txPublisher{o, tx} }

var errNilTx = errors.New("outbox: the transaction is nil")

type txPublisher struct {
	box *Outbox
	tx  Tx
}

func (p txPublisher) Publish(topic string, msgs ...*message.Message) error {
	if p.tx == nil || p.tx == (*sql.Tx)(nil) {
		return errNilTx
	}
	if len(msgs) == 0 {
		return nil
	}
	if err := p.box.add(dbconn.AtOnce(dbconn.Limited(dbconn.FromExecer(p.tx))), topic, msgs); err != nil {
		return err
	}
	p.box.waker.RowsWritten()
	return nil
}

func (txPublisher) Close() error { return nil }

func (o *Outbox) add(tx dbconn.Queuer, topic string, msgs []*message.Message) error {
	rows := make([]tables.OutboxRow, len(msgs))
	for i, msg := range msgs {
		var err error
		if rows[i], err = o.row(topic, msg); err != nil {
			return err
		}
	}
	return o.table.Queue(msgs[0].Context(), tx, rows)
}

func (o *Outbox) row(topic string, msg *message.Message) (tables.OutboxRow, error) {
	s, err := stamp(topic, msg)
	if err != nil {
		return tables.OutboxRow{}, err
	}
	s.takeDelay()
	o.engine.Observe(s.Context(), oncemill.Event{Kind: oncemill.EventEnqueue, Key: s.key, Topic: topic, Message: s.Message, Count: 1})
	metadataBytes := 0
	for name, value := range s.Metadata {
		metadataBytes += len(name) + len(value)
	}
	if err := cmp.Or(
		within("the payload", len(s.Payload), o.cfg.MaxPayloadBytes),
		within("the metadata", metadataBytes, o.cfg.MaxMetadataBytes),
	); err != nil {
		return tables.OutboxRow{}, err
	}
	row := tables.OutboxRow{
		Topic: topic, MessageID: s.UUID, BizID: s.key.BizID, BizType: s.key.BizType, OrderingKey: s.orderingKey,
		Metadata: wire.EncodeMetadata(s.Metadata), Payload: s.Payload,
	}
	if scope, err := engine.ScopeFrom(msg.Context()); err == nil && scope.Key.BizID != "" && scope.Tx.Engine() == o.engine {
		row.Parent = tables.ParentOf(scope.Key)
	}
	if s.due > time.Now().UnixMilli() {
		row.Due = s.due
	}
	return row, nil
}
