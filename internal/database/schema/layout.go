// Package schema names, creates and checks the library's own tables.
package schema

import (
	"fmt"
	"hash/crc32"
	"regexp"
	"strconv"
)

// MaxShards bounds the number of record tables.
const MaxShards = 256

// Layout names the tables of one store. The names are bare at first, as
// migrations need them, and qualified by their schema after [Survey].
type Layout struct {
	Prefix string
	// Records holds the record tables, one per shard.
	Records []RecordTable
	// Site is zero before [Survey].
	Site Site
}

// RecordTable is one shard.
type RecordTable struct {
	Name string
	// KeyName names the primary key. PostgreSQL wants it unique in the schema.
	KeyName string
}

// validPrefix keeps names safe to write unquoted, and within every dialect's length limit.
var validPrefix = regexp.MustCompile(`^([a-z][a-z0-9_]{0,23})?$`)

// NewLayout validates prefix and shards. Zero shards means one.
func NewLayout(prefix string, shards int) (Layout, error) {
	if !validPrefix.MatchString(prefix) {
		return Layout{}, fmt.Errorf("TablePrefix %.80q must be a lower-case letter, then up to 23 of a-z, 0-9 and _", prefix)
	}
	if shards < 0 || shards > MaxShards {
		return Layout{}, fmt.Errorf("the number of Shards is %d, and must be from 1 to %d", shards, MaxShards)
	}
	l := Layout{Prefix: prefix, Records: make([]RecordTable, max(shards, 1))}
	for i := range l.Records {
		suffix := ""
		if shards > 1 {
			suffix = "_" + strconv.Itoa(i)
		}
		l.Records[i] = RecordTable{prefix + "idempotent_record" + suffix, prefix + "uk_biz_type_biz_id" + suffix}
	}
	return l, nil
}

func (l Layout) table(name string) string { return l.qualify(l.Prefix + name) }

func (l Layout) qualify(name string) string {
	if table, ok := l.Site.Tables[name]; ok {
		return table.Schema + "." + name
	}
	return name
}

// Shard returns the index in Records for an id: its CRC-32 (IEEE) modulo the
// number of shards. Stored data depends on this, so it can never change.
func (l Layout) Shard(bizID string) int {
	if len(l.Records) == 1 {
		return 0
	}
	return int(int64(crc32.ChecksumIEEE([]byte(bizID))) % int64(len(l.Records)))
}

// RecordsOf is the record table that holds an id.
func (l Layout) RecordsOf(bizID string) string { return l.Records[l.Shard(bizID)].Name }

// Archive is the table of records past their retention.
func (l Layout) Archive() string { return l.table("idempotent_record_archive") }

// Outbox is the table of messages to publish.
func (l Layout) Outbox() string { return l.table("outbox_message") }

// Sent is the sent log: the messages that a broker has confirmed.
func (l Layout) Sent() string { return l.table("outbox_sent") }

// SentTotal has one row, with the size of the sent log and the time that it covers.
func (l Layout) SentTotal() string { return l.table("outbox_sent_total") }

// Reconciliations is the table of the last comparison of the sent log with each consumer.
func (l Layout) Reconciliations() string { return l.table("outbox_reconciliation") }

// Routes is the table that names each topic's broker.
func (l Layout) Routes() string { return l.table("outbox_route") }

// History is the table of failed attempts, and of what people did to messages and consumers.
func (l Layout) History() string { return l.table("oncemill_history") }

// DeadLetters is the table of messages that consumers gave up on.
func (l Layout) DeadLetters() string { return l.table("dead_letter") }

// DeadLetterParts is the table of content that is too large for one statement, both
// of dead letters and of waiting messages.
func (l Layout) DeadLetterParts() string { return l.table("dead_letter_part") }

// Waiting is the table of messages that wait for another try, or behind one that does.
func (l Layout) Waiting() string { return l.table("waiting_message") }

// Runs is the table of processes that have just begun to handle messages.
func (l Layout) Runs() string { return l.table("process_run") }

// Consumers is the registry: a row for each consumer name that a guard has run under.
func (l Layout) Consumers() string { return l.table("consumer") }

// Meta is the table that holds the schema version and the shard count.
func (l Layout) Meta() string { return l.table("oncemill_meta") }

// The rows of the next three tables expire. Each table has a SHA-256 in entry_key as its primary
// key, and an indexed expires_at.

// Responses is the table of stored HTTP responses.
func (l Layout) Responses() string { return l.table("http_response") }

// Tokens is the table of unused one-time tokens.
func (l Layout) Tokens() string { return l.table("one_time_token") }

// Leases is the table of leases and their done marks.
func (l Layout) Leases() string { return l.table("effect_lease") }
