package outbox

import (
	"cmp"
	"encoding/hex"
	"errors"
	"fmt"
	"strconv"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/wire"
	"github.com/oncemill/oncemill/internal/wire/identity"
)

// Stamp decorates any publisher so that every message leaves with a bizId, a
// bizType and a key, as it would from an [Outbox]. It stores and delays nothing.
// It is a [message.PublisherDecorator].
func Stamp(pub message.Publisher) (message.Publisher, error) {
	if pub == nil {
		return nil, errors.New("outbox: the publisher is nil")
	}
	return stamper{pub}, nil
}

type stamper struct{ message.Publisher }

func (p stamper) Publish(topic string, msgs ...*message.Message) error {
	out := make([]*message.Message, len(msgs))
	for i, msg := range msgs {
		s, err := stamp(topic, msg)
		if err != nil {
			return err
		}
		out[i] = s.Message
	}
	return p.Publisher.Publish(topic, out...)
}

var errNilMessage = oncemill.Permanent(errors.New("outbox: a message is nil"))

// stamped is a copy of a message, with the defaults filled in.
type stamped struct {
	*message.Message
	key         oncemill.Key
	orderingKey string
	// due is in Unix milliseconds, or 0.
	due int64
}

// stamp leaves msg unchanged. A default written into it would give a message that
// is reused the id of its last use, and the guard would skip it.
func stamp(topic string, msg *message.Message) (stamped, error) {
	if msg == nil {
		return stamped{}, errNilMessage
	}
	if topic == "" {
		return stamped{}, oncemill.Permanent(errors.New("outbox: the topic is empty"))
	}
	s := stamped{Message: msg.CopyWithContext()}
	if s.UUID == "" {
		s.UUID = watermill.NewUUID()
	}
	delete(s.Metadata, wire.MetadataReplay)

	given, err := s.givenID()
	if err != nil {
		return s, fmt.Errorf("outbox: set the bizId header, or mend the message: %w", err)
	}
	md := s.Metadata
	s.key.BizID = cmp.Or(given, outputID(msg), s.UUID)
	s.key.BizType = identity.BizType(md, topic)
	s.orderingKey = cmp.Or(wire.Header(md, oncemill.MetadataKey), s.key.BizID)
	if err := cmp.Or(
		s.schedule(),
		within("the message UUID", len(msg.UUID), oncemill.MaxBizIDBytes),
		within("bizId", len(s.key.BizID), oncemill.MaxBizIDBytes),
	); err != nil {
		return s, err
	}
	if given != "" && md[oncemill.MetadataBizID] == "" {
		s.separateFanOut(topic)
	}
	wire.FillIdentity(md, s.key.BizID, s.key.BizType, s.orderingKey)
	return s, cmp.Or(
		within("the topic", len(topic), oncemill.MaxTopicBytes),
		within("bizType, by default the topic,", len(s.key.BizType), oncemill.MaxBizTypeBytes),
		within("key", len(s.orderingKey), oncemill.MaxKeyBytes),
	)
}

// givenID returns the id that the producer gave, as the guard would find it. The
// stamped header wins over the payload, so any other value there would hide that id.
func (s *stamped) givenID() (string, error) {
	found, err := identity.Given(s.Message)
	if errors.Is(err, identity.ErrBlank) {
		return "", nil
	}
	if err == nil && found.Source == identity.OtherCase {
		s.Metadata, err = identity.Respell(s.Metadata)
	}
	return found.ID, err
}

// separateFanOut is for one run of a handler that sends several messages under one
// key, such as an order's lines with the order's bizId in each payload. None is a
// repeat of another, so each after the first gets an id from that key and its position.
func (s *stamped) separateFanOut(topic string) {
	scope, err := engine.ScopeFrom(s.Context())
	if err != nil || scope.Key.BizID == "" {
		return
	}
	digest := wire.Digest(s.key)
	if n := scope.NextOutputOf(topic + string(digest[:])); n > 0 {
		s.key.BizID = hex.EncodeToString(digest[:16]) + "-" + strconv.FormatInt(n, 10)
	}
}

// outputID names a handler's output after its input and its position, so that
// every run of the handler gives it the same id. The store's id keeps apart two
// services whose handlers share a name.
func outputID(msg *message.Message) string {
	scope, err := engine.ScopeFrom(msg.Context())
	if err != nil || scope.Key.BizID == "" {
		return ""
	}
	digest := wire.Digest(scope.Key)
	sum := wire.Sum(strconv.AppendInt(nil, scope.Tx.Engine().ID(), 10), digest[:])
	return hex.EncodeToString(sum[:16]) + "-" + strconv.FormatInt(scope.NextOutput(), 10)
}

func within(what string, size, limit int) error {
	if size <= limit {
		return nil
	}
	return oncemill.Permanent(fmt.Errorf("%w: %s is %d bytes, the limit is %d", oncemill.ErrTooLarge, what, size, limit))
}
