package kept

import (
	"context"
	"strings"
	"time"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/ops/display"
	"github.com/oncemill/oncemill/internal/tables"
)

// Mismatch says why a letter was kept as a mismatch, and what has come of that.
type Mismatch struct {
	// First is what was applied under the letter's key. It is nil if that record has been
	// pruned, or if the consumer keeps leases and no records.
	First *Applied `json:"first,omitempty"`
	// AsNew is set if this content has been applied as an operation of its own, so the letter is a repeat of that.
	AsNew *Applied `json:"asNew,omitempty"`
	// Decided is set if a person has chosen to apply the letter as new. Any replay then does that.
	Decided bool `json:"decided"`
}

// Applied is what a record says of the message that it was written for.
type Applied struct {
	At        time.Time    `json:"at"`
	BizType   display.Text `json:"bizType"`
	MessageID display.Text `json:"messageId"`
	Topic     display.Text `json:"topic"`
	Partition display.Text `json:"partition,omitempty"`
	// Offset is negative if the broker has none.
	Offset int64 `json:"offset"`
}

// MismatchOf returns nil for a message that is no mismatch.
func (m Messages) MismatchOf(ctx context.Context, ref tables.Ref) (*Mismatch, error) {
	if ref.Source != tables.FromConsumer {
		return nil, nil //nolint:nilnil // as documented
	}
	letter, err := m.letters.Kept.Get(ctx, ref.ID, tables.Summary)
	own, first := ownKey(letter), letter.Key
	if err != nil || (letter.Reason != tables.ReasonMismatch && own != letter.Key) {
		return nil, err
	}
	why := Mismatch{Decided: own == letter.Key}
	if why.Decided {
		first.BizType = own.BizType[:strings.LastIndexByte(own.BizType, '#')]
	}
	if why.First, err = m.appliedUnder(ctx, first); err == nil {
		why.AsNew, err = m.appliedUnder(ctx, own)
	}
	if err != nil {
		return nil, err
	}
	return &why, nil
}

func (m Messages) appliedUnder(ctx context.Context, key oncemill.Key) (*Applied, error) {
	r, err := m.engine.Tables().Records.Of(ctx, key)
	if r == nil {
		return nil, err
	}
	return &Applied{
		At: time.UnixMilli(r.CreatedAt).UTC(), BizType: display.Text(key.BizType), MessageID: display.Text(r.MessageID),
		Topic: display.Text(r.Topic), Partition: display.Text(r.Partition), Offset: r.Offset,
	}, err
}
