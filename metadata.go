package oncemill

// The metadata that identifies and orders a message. Each travels as a plain
// header under this name, so any client can read and write it.
const (
	// MetadataBizID is the id of the business operation.
	MetadataBizID = "bizId"
	// MetadataBizType is the kind of operation. One id may be used by several kinds.
	MetadataBizType = "bizType"
	// MetadataKey is the ordering key: messages that share it stay in sequence.
	MetadataKey = "key"
	// MetadataExecuteTime is when a delayed task is due, in Unix milliseconds.
	MetadataExecuteTime = "executeTime"
)

// Size limits, in bytes. A longer value is refused, never cut.
const (
	MaxBizIDBytes    = 255
	MaxBizTypeBytes  = 128
	MaxConsumerBytes = 255
	MaxKeyBytes      = 255
	MaxTopicBytes    = 255
)
