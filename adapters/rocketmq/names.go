package rocketmq

import (
	"crypto/sha256"
	"fmt"
	"net/url"
	"slices"
	"strings"
)

const (
	maxTopicName = 127
	maxNamespace = 30
	// A group's retry topic must fit in a topic's name under any namespace.
	maxGroupName = maxTopicName - len(retryPrefix) - maxNamespace - len("%")

	retryPrefix      = "%RETRY%"
	deadLetterPrefix = "%DLQ%"
)

// systemTopics belong to the broker, as does any that starts with rmq_sys_ in either case.
var systemTopics = []string{
	"TBW102", "SCHEDULE_TOPIC_XXXX", "BenchmarkTest", "TRANS_CHECK_MAX_TIME_TOPIC",
	"SELF_TEST_TOPIC", "OFFSET_MOVED_EVENT", "CHECKPOINT_TOPIC",
}

// DeadLetterTopic returns the topic to which the broker moves a message that
// group has nacked too often in concurrent mode. Subscribe to it like any other.
func DeadLetterTopic(topic, group string) string {
	return deadLetterPrefix + namespace("").group(topic, group)
}

// namespace maps the user's names to the broker's, which may hold only letters,
// digits and _-|%. No two names map to one.
type namespace string

func (ns namespace) check() error {
	if len(ns) > maxNamespace || escapeName(string(ns)) != string(ns) {
		return fmt.Errorf("option namespace: want up to %d letters, digits, _ and -", maxNamespace)
	}
	return nil
}

func (ns namespace) prefix() string {
	if ns == "" {
		return ""
	}
	return string(ns) + "%"
}

func (ns namespace) topic(topic string) string {
	if group, ok := strings.CutPrefix(topic, deadLetterPrefix); ok && isGroupName(group) {
		return deadLetterPrefix + ns.prefix() + group
	}
	name := escapeName(topic)
	if slices.Contains(systemTopics, name) || strings.HasPrefix(strings.ToLower(name), "rmq_sys_") {
		name = fmt.Sprintf("|%02X%s", name[0], name[1:])
	}
	return ns.prefix() + shorten(name, maxTopicName-len(ns.prefix()))
}

// group includes the topic, because a broker keeps one subscription per group:
// members that read different topics would take turns to erase each other's.
func (ns namespace) group(topic, group string) string {
	return ns.prefix() + shorten(escapeName(group)+"||"+escapeName(topic), maxGroupName)
}

// userGroup undoes group. It reports false for the group of another topic or another
// program, and if shortening has cut into the user's name.
func (ns namespace) userGroup(topic, name string) (group string, ok bool) {
	escaped, _, _ := strings.Cut(strings.TrimPrefix(name, ns.prefix()), "||")
	group, err := url.PathUnescape(strings.ReplaceAll(escaped, "|", "%"))
	return group, err == nil && ns.group(topic, group) == name
}

// draftGroup holds a new group's start while that is being set.
func (ns namespace) draftGroup(topic, group string) string {
	return ns.prefix() + shorten(escapeName(group)+"||"+escapeName(topic)+"||start", maxGroupName)
}

func (ns namespace) producerGroup(group string) string {
	return ns.prefix() + shorten(escapeName(group), maxGroupName)
}

func isGroupName(name string) bool {
	return name != "" && len(name) <= maxGroupName &&
		!strings.ContainsFunc(name, func(r rune) bool { return r != '|' && !plainInName(r) })
}

func plainInName(r rune) bool {
	return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' || r == '_' || r == '-'
}

// escapeName writes any other byte as | and two hex digits. So its result never
// has two bars in a row, and a join of two results never has four, which mark a hash.
func escapeName(name string) string {
	var b strings.Builder
	for _, c := range []byte(name) {
		if plainInName(rune(c)) {
			b.WriteByte(c)
		} else {
			fmt.Fprintf(&b, "|%02X", c)
		}
	}
	return b.String()
}

// shorten ends a name that is too long with 128 bits of its hash.
func shorten(name string, limit int) string {
	if len(name) <= limit {
		return name
	}
	sum := sha256.Sum256([]byte(name))
	suffix := fmt.Sprintf("||||%x", sum[:16])
	return name[:limit-len(suffix)] + suffix
}
