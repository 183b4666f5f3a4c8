package identity

import (
	"errors"
	"fmt"
	"maps"
	"strings"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/wire"
)

// Given returns the bizId that a message's producer gave, or no id. Both exact
// spellings come before either of the others, so that a message which has one keeps
// the key that is stored for it.
func Given(msg *message.Message) (Found, error) {
	const name = oncemill.MetadataBizID
	if id := wire.Header(msg.Metadata, name); id != "" {
		if stampedWithUUID(msg, id) {
			return Found{id, Transport}, nil
		}
		return Found{id, Business}, nil
	}
	body, err := parseJSON(msg.Payload)
	if err != nil {
		return Found{}, err
	}
	id, exactErr := exactField(body, []string{name})
	if id != "" || (exactErr != nil && !errors.Is(exactErr, ErrBlank)) {
		return Found{id, Business}, exactErr
	}
	id, err = headerInAnyCase(msg.Metadata, name)
	if id == "" && err == nil {
		id, err = fieldInAnyCase(body, name)
	}
	if id == "" && err == nil {
		err = exactErr // a blank field counts only if no other spelling has an id
	}
	return Found{id, OtherCase}, err
}

// stampedWithUUID reports whether the bizId header is the outbox's stand-in for an
// id that nobody gave. The outbox also sets a bizType on every message.
func stampedWithUUID(msg *message.Message, id string) bool {
	if id != msg.UUID || msg.Metadata[oncemill.MetadataBizType] == "" {
		return false
	}
	if !mentionsBizID(msg.Payload) {
		return true
	}
	body, _ := parseJSON(msg.Payload)
	inBody, _ := fieldInAnyCase(body, oncemill.MetadataBizID)
	return inBody != id
}

// Respell returns a copy of md in which the bizType and executeTime headers have
// their exact names too. It is for a message whose id is [OtherCase]. Any other
// message has a stored key that was made without those headers.
func Respell(md message.Metadata) (message.Metadata, error) {
	respelled := message.Metadata{}
	maps.Copy(respelled, md)
	for _, name := range [...]string{oncemill.MetadataBizType, oncemill.MetadataExecuteTime} {
		value, err := headerInAnyCase(md, name)
		if err != nil {
			return md, err
		}
		if md[name] == "" && value != "" {
			respelled[name] = value
		}
	}
	return respelled, nil
}

// ExecuteTimeInAnyCase is [wire.ExecuteTime] for any spelling of the header.
func ExecuteTimeInAnyCase(md message.Metadata) (int64, error) {
	text, err := headerInAnyCase(md, oncemill.MetadataExecuteTime)
	if err != nil {
		return 0, err
	}
	return wire.ParseExecuteTime(text)
}

// headerInAnyCase prefers the exact name. Headers have no order, so it refuses
// other spellings that disagree.
func headerInAnyCase(md message.Metadata, name string) (string, error) {
	found := wire.Header(md, name)
	if found != "" {
		return found, nil
	}
	for spelling := range md {
		if !strings.EqualFold(spelling, name) {
			continue
		}
		switch value := wire.Header(md, spelling); {
		case found == "":
			found = value
		case value != "" && value != found:
			return "", oncemill.Permanent(fmt.Errorf("%w: the header %s is spelled in several ways, with different values", oncemill.ErrInvalidKey, name))
		}
	}
	return found, nil
}
