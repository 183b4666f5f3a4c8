package outbox

import (
	"cmp"
	"fmt"
	"strconv"
	"time"

	"github.com/ThreeDotsLabs/watermill/components/delay"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/wire"
	"github.com/oncemill/oncemill/internal/wire/identity"
)

// schedule finds the due time. A delay also becomes the executeTime, unless
// that is given, so two tasks for one id stay distinct.
func (s *stamped) schedule() error {
	executeTime, err := wire.ExecuteTime(s.Metadata)
	if err != nil {
		return err
	}
	// Spelled in another case it may be no part of the key, but the task must still wait.
	notBefore, err := identity.ExecuteTimeInAnyCase(s.Metadata)
	if err != nil {
		return err
	}
	until, due, err := readDelay(s.Metadata)
	if err != nil {
		return err
	}
	defer delete(s.Metadata, wire.MetadataTask)
	if until > 0 && (executeTime == 0 || s.copiesTask(executeTime)) {
		executeTime = min(max(until, executeTime+1), wire.MaxExecuteTime)
		s.Metadata.Set(oncemill.MetadataExecuteTime, strconv.FormatInt(executeTime, 10))
	}
	s.key.ExecuteTime, s.due = executeTime, min(max(executeTime, notBefore, due), wire.MaxExecuteTime)
	return cmp.Or(wire.RefuseSeconds(notBefore), wire.RefuseSeconds(executeTime))
}

// copiesTask reports whether the message has the executeTime of the running task
// because it is a copy of it. With that time, it would be skipped as a duplicate.
func (s *stamped) copiesTask(executeTime int64) bool {
	if s.Metadata[wire.MetadataTask] == s.Metadata[oncemill.MetadataExecuteTime] {
		return true
	}
	scope, err := engine.ScopeFrom(s.Context()) // Store.Once has no message to mark
	return err == nil && scope.Key.ExecuteTime == executeTime && scope.Key.BizID == s.key.BizID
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
		if d, parseErr := time.ParseDuration(text); parseErr == nil {
			due = time.Now().Add(d).UnixMilli()
		} else {
			err = badDelay(delay.DelayedForKey, text, "a duration such as 30m")
		}
	}
	text := md[delay.DelayedUntilKey]
	if text == "" {
		return due, due, err
	}
	named, err := time.Parse(time.RFC3339, text)
	if err != nil {
		return 0, 0, badDelay(delay.DelayedUntilKey, text, "an RFC 3339 time")
	}
	until = min(named.UnixMilli(), wire.MaxExecuteTime)
	// Watermill cuts that time to its second. The duration says how far into it.
	return until, min(max(due, until), until+time.Second.Milliseconds()), nil
}

// badDelay stands in for the time package's errors, which quote all their input.
func badDelay(name, text, want string) error {
	return oncemill.Permanent(fmt.Errorf("outbox: bad delay metadata: %s is %.40q, not %s", name, text, want))
}
