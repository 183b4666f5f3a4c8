package identity

import (
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/tidwall/gjson"
)

// Warner tells each consumer's operator, once, of a business id that its extractor
// passes over. The zero value is ready to use.
type Warner struct{ warned sync.Map }

// Check looks at a message that is keyed by a transport id.
func (w *Warner) Check(log *slog.Logger, consumer string, msg *message.Message) {
	if _, done := w.warned.Load(consumer); done {
		return
	}
	hint := overlooked(msg)
	if hint == nil {
		return
	}
	if _, done := w.warned.LoadOrStore(consumer, true); !done {
		log.WarnContext(msg.Context(), "message is keyed by a transport id although it may have a business id, so a second submission would be applied again",
			"consumer", consumer, "field", hint.field, "remedy", hint.remedy)
	}
}

// hint is a part of a message that looks like its business id. It is never used as
// the key: biz_id may as well name a merchant, and that would merge its orders.
type hint struct{ field, remedy string }

// idHeaders are where other conventions put an operation's id: RocketMQ's KEYS,
// CloudEvents and HTTP.
var idHeaders = []string{"rocketmqKeys", "ce_id", "ce-id", "cloudEvents_id", "cloudEvents:id", "Idempotency-Key", "idempotencyKey"}

// overlooked returns nil if nothing in the message looks like a business id.
func overlooked(msg *message.Message) *hint {
	if mentionsBizID(msg.Payload) {
		if h := inPayload(msg.Payload); h != nil {
			return h
		}
	}
	for _, name := range slices.Sorted(maps.Keys(msg.Metadata)) {
		if value := msg.Metadata[name]; value != "" && value != msg.UUID && (namesID(name) || containsFold(idHeaders, name)) {
			return &hint{"the header " + name, fmt.Sprintf("set Config.ID to middleware.FromHeader(%q)", name)}
		}
	}
	return nil
}

const (
	ownExtractor = "have the producer set the bizId header, or set Config.ID to a function that decodes the payload"
	// hintDepth bounds the search, which reads the payload once for each level.
	hintDepth = 8
	// maxHintName keeps a field's name from filling a log line.
	maxHintName = 64
)

func inPayload(payload []byte) *hint {
	body, _ := parseJSON(payload)
	if !body.Exists() {
		return &hint{"a bizId in a payload that is not UTF-8 JSON", ownExtractor}
	}
	return inValue(body, nil)
}

func inValue(value gjson.Result, path []string) (found *hint) {
	if !mentionsBizID(value.Raw) {
		return nil
	}
	switch {
	case value.Type == gjson.String && !strings.ContainsAny(value.Str, "{["):
		return nil
	case value.Type == gjson.String:
		return &hint{"a bizId inside an escaped JSON string", ownExtractor}
	case value.IsArray():
		return &hint{"a bizId inside a JSON array", ownExtractor}
	case len(path) == hintDepth:
		return &hint{"a bizId deep inside the JSON payload", ownExtractor}
	}
	value.ForEach(func(key, member gjson.Result) bool {
		path := append(slices.Clip(path), fmt.Sprintf("%.*s", maxHintName, key.Str))
		if _, problem := spell(member); problem == nil && namesID(key.Str) {
			found = fieldHint(path)
			return false
		}
		if found == nil { // go on, since a field at this level is the likelier id
			found = inValue(member, path)
		}
		return true
	})
	return found
}

func fieldHint(path []string) *hint {
	quoted := make([]string, len(path))
	for i, name := range path {
		quoted[i] = strconv.Quote(name)
	}
	return &hint{"the JSON field " + strings.Join(path, "."), "set Config.ID to middleware.FromJSON(" + strings.Join(quoted, ", ") + ")"}
}

func namesID(name string) bool { return len(name) <= maxHintName && mentionsBizID(name) }

// mentionsBizID reports whether text holds "bizid" in any case. It passes over
// the separators of other naming styles, and the zero bytes of UTF-16.
func mentionsBizID[T string | message.Payload](text T) bool {
	const word, lowerCase = "bizid", 'a' - 'A'
	matched := 0
	for i := range len(text) {
		switch c := text[i]; {
		case c|lowerCase == word[matched]:
			if matched++; matched == len(word) {
				return true
			}
		case c|lowerCase == word[0]:
			matched = 1
		case c != '_' && c != '-' && c != '.' && c != 0:
			matched = 0
		}
	}
	return false
}

func containsFold(names []string, name string) bool {
	return slices.ContainsFunc(names, func(known string) bool { return strings.EqualFold(known, name) })
}
