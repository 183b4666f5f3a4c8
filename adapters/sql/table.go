package sql

import (
	"crypto/sha256"
	"encoding/hex"
	"regexp"
	"strings"
)

var (
	// 45 is the longest topic for which watermill-sql's own table names fit.
	plainTopic = regexp.MustCompile(`^[A-Za-z0-9$:._-]{1,45}$`)
	// Such a table could be another topic's offsets table, index or sequence.
	reservedTopic = regexp.MustCompile(`^offsets_|(^|_)(pkey|seq)\d*$`)
	notPlain      = regexp.MustCompile(`[^a-z0-9]+`)
)

// ourTables matches the topics' tables and the group tables, in each database's regular expressions.
const ourTables = `^(watermill_(?!offsets_)|oncemill_group_)`

// tableFor names a topic's table as watermill-sql does, where that is safe.
// Any other topic gets a name with a ~, which no plain topic has, and a digest.
func tableFor(topic string, foldsCase bool) string {
	lower := strings.ToLower(topic)
	if plainTopic.MatchString(topic) && !reservedTopic.MatchString(topic) && (!foldsCase || topic == lower) {
		return "watermill_" + topic
	}
	hint := notPlain.ReplaceAllString(lower, "_")
	return "watermill_" + hint[:min(len(hint), 12)] + "~" + digest(topic)
}

func digest(name string) string {
	sum := sha256.Sum256([]byte(name))
	return hex.EncodeToString(sum[:16])
}
