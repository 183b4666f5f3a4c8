package schema

import (
	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/database/dialect"
)

// expected is what one table must have.
type expected struct {
	name    string
	columns string
	// exact gives the columns that are compared as bytes, and their least size.
	exact map[string]int64
	// unique is the unique key that the table's use depends on.
	unique string
}

// expectedTables leaves out the columns of later versions unless the schema is migrated.
func expectedTables(l Layout, migrated bool) []expected {
	letterColumns := "id, letter_key, " + dialect.KeyColumns + ", message_id, topic, metadata, payload, last_error, attempts, replaying, created_at"
	leaseColumns := dialect.KeyColumns + ", holder, fence, done, held_until, expires_at"
	if migrated {
		letterColumns += ", reason, split_bytes"
		leaseColumns += ", fingerprint"
	}
	var tables []expected
	for _, t := range l.Records {
		tables = append(tables, expected{t.Name, dialect.StoredColumns, map[string]int64{
			"consumer": oncemill.MaxConsumerBytes, "biz_type": oncemill.MaxBizTypeBytes, "biz_id": oncemill.MaxBizIDBytes,
		}, dialect.KeyColumns})
	}
	return append(tables,
		expected{
			name:    l.Outbox(),
			columns: "id, topic, message_id, biz_id, biz_type, msg_key, metadata, payload, is_delayed, due_at, state, lease_token, attempts, last_error, created_at",
			exact:   map[string]int64{"msg_key": oncemill.MaxKeyBytes, "biz_id": oncemill.MaxBizIDBytes},
		},
		expected{
			name:    l.DeadLetters(),
			columns: letterColumns,
			exact:   map[string]int64{"letter_key": 32},
			unique:  "letter_key",
		},
		expected{name: l.DeadLetterParts(), columns: "letter_key, part, field, content", exact: map[string]int64{"letter_key": 32}},
		expected{name: l.Archive(), columns: dialect.StoredColumns},
		expiring(l.Responses(), "token, fingerprint, status, header, body, expires_at"),
		expiring(l.Tokens(), "expires_at"),
		expiring(l.Leases(), leaseColumns),
	)
}

func expiring(name, columns string) expected {
	return expected{name: name, columns: "entry_key, " + columns, exact: map[string]int64{"entry_key": 32}, unique: "entry_key"}
}
