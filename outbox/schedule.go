package outbox

import (
	"fmt"
	"strconv"
	"time"

	"github.com/ThreeDotsLabs/watermill/components/delay"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/wire"
)

// schedule finds the due time. A delay also becomes the executeTime, unless
// that is given, so two tasks for one id stay distinct.
func (s *stamped) schedule() error {
	executeTime, err := wire.ExecuteTime(s.Metadata)
	if err != nil {
		return err
	}
	until, due, err := readDelay(s.Metadata)
	if err != nil {
		return oncemill.Permanent(fmt.Errorf("outbox: bad delay metadata: %w", err))
	}
	// Kept, the time in a copy of a running task would make it a duplicate of that task.
	copied := s.Metadata[wire.MetadataTask] == s.Metadata[oncemill.MetadataExecuteTime]
	delete(s.Metadata, wire.MetadataTask)
	if until > 0 && (executeTime == 0 || copied) {
		executeTime = min(max(until, executeTime+1), wire.MaxExecuteTime)
		s.Metadata.Set(oncemill.MetadataExecuteTime, strconv.FormatInt(executeTime, 10))
	}
	s.identity.ExecuteTime, s.due = executeTime, min(max(executeTime, due), wire.MaxExecuteTime)
	return nil
}

// takeDelay removes a delay that the outbox will serve. Left in, it would delay
// a handler's copy of the message again.
func (s *stamped) takeDelay() {
	delete(s.Metadata, delay.DelayedForKey)
	delete(s.Metadata, delay.DelayedUntilKey)
}

// readDelay returns the time that Watermill's delay metadata names, and when the
// delay has surely passed, in Unix milliseconds. Both are 0 if there is none.
func readDelay(md message.Metadata) (until, due int64, err error) {
	if text := md[delay.DelayedForKey]; text != "" {
		var d time.Duration
		d, err = time.ParseDuration(text)
		due = time.Now().Add(d).UnixMilli()
	}
	text := md[delay.DelayedUntilKey]
	if text == "" {
		return due, due, err
	}
	named, err := time.Parse(time.RFC3339, text)
	until = min(named.UnixMilli(), wire.MaxExecuteTime)
	// Watermill cuts that time to its second. The duration says how far into it.
	return until, min(max(due, until), until+time.Second.Milliseconds()), err
}
