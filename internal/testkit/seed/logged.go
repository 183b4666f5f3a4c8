package seed

import (
	"context"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/tables"
	"github.com/oncemill/oncemill/internal/wire"
)

// Logged adds a row to the sent log, as if it had been written and sent at the given time.
func (s Store) Logged(m Message, at time.Time, content tables.SentContent) {
	s.t.Helper()
	s.db.MustExec("INSERT INTO "+s.Layout.Sent()+
		" (topic, message_id, biz_id, biz_type, msg_key, metadata, payload, content, size_bytes, broker, written_at, sent_at) VALUES (?,?,?,?,?,?,?,?,0,?,?,?)",
		[]byte(m.Topic), []byte("m-"+m.BizID), append([]byte{}, m.BizID...), []byte("order"), []byte("key-"+m.BizID), wire.EncodeMetadata(m.Metadata),
		append([]byte{}, m.Payload...), int64(content), []byte("default"), at.UnixMilli(), at.UnixMilli())
}

// Reconciled stores a result of reconciling.
func (s Store) Reconciled(r tables.Reconciliation) {
	s.t.Helper()
	table := s.Engine.Tables().Reconciliations
	require.NoError(s.t, s.Engine.InTx(s.t.Context(), func(ctx context.Context, tx *engine.Tx) error {
		if _, err := table.Lock(ctx, tx, r.Topic, r.Consumer, r.Service); err != nil {
			return err
		}
		return table.Set(ctx, tx, r)
	}))
}
