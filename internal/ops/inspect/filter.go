package inspect

import (
	"slices"

	"github.com/oncemill/oncemill/internal/outboxdb"
)

// Filter selects parked messages. Empty fields match everything.
type Filter struct {
	Source                 Source
	BizID, Consumer, Topic string
	// Error is text that the last error must contain.
	Error string
	// After is the last message of the page before.
	After Ref
	// NewestFirst reverses the order within each source.
	NewestFirst bool
}

// sources puts the outbox first, because its parked rows hold up other messages.
func (f Filter) sources() []Source {
	return slices.DeleteFunc([]Source{Outbox, Consumer}, func(s Source) bool {
		return (f.Source != "" && f.Source != s) || (s == Outbox && (f.Consumer != "" || f.After.Source == Consumer))
	})
}

// from is a FROM clause and the start of its WHERE.
func (s Store) from(source Source) string {
	if source == Outbox {
		return " FROM " + s.engine.Layout().Outbox() + " WHERE state = " + outboxdb.Parked
	}
	return " FROM " + s.engine.Layout().DeadLetters() + " WHERE 1 = 1"
}

// matching is the end of a SELECT, from FROM to ORDER BY.
func (s Store) matching(source Source, f Filter) (string, []any) {
	contains := "instr(last_error, ?) > 0"
	if s.engine.Syntax().Name == "postgres" {
		contains = "position(?::bytea IN last_error) > 0"
	}
	query, args := s.from(source), []any(nil)
	for _, c := range [...][2]string{{"biz_id = ?", f.BizID}, {"consumer = ?", f.Consumer}, {"topic = ?", f.Topic}, {contains, f.Error}} {
		if c[1] != "" {
			query, args = query+" AND "+c[0], append(args, []byte(c[1]))
		}
	}
	beyond, order := " AND id > ?", " ORDER BY id"
	if f.NewestFirst {
		beyond, order = " AND id < ?", " ORDER BY id DESC"
	}
	if f.After.Source == source {
		query, args = query+beyond, append(args, f.After.ID)
	}
	return query + order, args
}
