package oncemill

import "fmt"

// Key names one operation as one consumer sees it. Two messages with equal
// keys are the same operation. Fields are compared byte for byte: nothing is
// trimmed, folded or cut.
type Key struct {
	// Consumer is who applies the operation, by default the router handler's name.
	Consumer string
	// BizType is the kind of operation. It may be empty.
	BizType string
	// BizID is the operation's id.
	BizID string
	// ExecuteTime tells apart delayed tasks that share an id. It is in Unix
	// milliseconds, and 0 for anything else.
	ExecuteTime int64
}

// Validate returns a permanent error if the key cannot be stored whole. The
// error wraps [ErrNoID] or [ErrInvalidKey].
func (k Key) Validate() error {
	switch {
	case k.BizID == "":
		return Permanent(ErrNoID)
	case k.Consumer == "":
		return Permanent(fmt.Errorf("%w: the consumer is empty", ErrInvalidKey))
	case len(k.BizID) > MaxBizIDBytes:
		return tooLong(MetadataBizID, k.BizID, MaxBizIDBytes)
	case len(k.BizType) > MaxBizTypeBytes:
		return tooLong(MetadataBizType, k.BizType, MaxBizTypeBytes)
	case len(k.Consumer) > MaxConsumerBytes:
		return tooLong("consumer", k.Consumer, MaxConsumerBytes)
	case k.ExecuteTime < 0:
		return Permanent(fmt.Errorf("%w: executeTime %d is negative", ErrInvalidKey, k.ExecuteTime))
	}
	return nil
}

func tooLong(field, value string, limit int) error {
	return Permanent(fmt.Errorf("%w: %s is %d bytes, the limit is %d", ErrInvalidKey, field, len(value), limit))
}
