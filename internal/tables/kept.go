package tables

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/database"
	"github.com/oncemill/oncemill/internal/database/dbconn"
)

// Kept is a message that waits for a person: a dead letter, or a parked outbox row.
// An operator sees a waiting row in the same form. store.Parked and inspect.Parked are views of it.
type Kept struct {
	Ref Ref
	// Key is the operation. An outbox row's columns give only its BizType and BizID.
	Key   oncemill.Key
	Topic string
	// Content is as much of the message as the read's [Detail] asked for.
	Content Content
	// PayloadBytes is the size of the whole payload.
	PayloadBytes int64
	// Error is the last failure.
	Error    string
	Attempts int
	ParkedAt time.Time

	// OrderingKey is set only for an outbox row.
	OrderingKey string

	// Wait is set only for a waiting row, whose ParkedAt is when it began to wait.
	Wait *Wait

	// The rest is not set for an outbox row.
	LetterKey []byte
	Reason    string
	// Replaying is set from a replay until the letter is applied or parked again.
	Replaying bool
	// InParts is set if the content is stored in dead_letter_part.
	InParts bool
}

// Content is a message as it is stored. Its metadata and its delivery are still encoded.
// The delivery is empty in an outbox row, and in a letter of the first release.
type Content struct{ MessageID, Metadata, Payload, Delivery []byte }

// Size is the number of bytes that a statement needs to carry the content.
func (c *Content) Size() int {
	return len(c.MessageID) + len(c.Metadata) + len(c.Payload) + len(c.Delivery)
}

// Source is the table in which a kept message waits.
type Source string

// The sources.
const (
	FromConsumer Source = "consumer"
	FromOutbox   Source = "outbox"
	FromWaiting  Source = "waiting"
)

// Ref names a kept message: d12 is dead letter 12, o12 outbox row 12, and w12 waiting
// row 12. The tables count separately, so a bare number could discard the wrong one.
type Ref struct {
	Source Source
	ID     int64
}

func (r Ref) String() string {
	switch r.Source {
	case FromOutbox:
		return "o" + strconv.FormatInt(r.ID, 10)
	case FromWaiting:
		return "w" + strconv.FormatInt(r.ID, 10)
	default:
		return "d" + strconv.FormatInt(r.ID, 10)
	}
}

// MarshalText gives the same as String.
func (r Ref) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

// ParseRef reads exactly what [Ref.String] writes for a dead letter or an outbox row.
func ParseRef(s string) (Ref, error) {
	if ref, ok := parseRef(s, FromConsumer, FromOutbox); ok {
		return ref, nil
	}
	return Ref{}, fmt.Errorf("%.40q names no parked message: write d12 for a dead letter, or o12 for an outbox row", s)
}

// ParseWaitingRef is [ParseRef] for a waiting row.
func ParseWaitingRef(s string) (Ref, error) {
	if ref, ok := parseRef(s, FromWaiting); ok {
		return ref, nil
	}
	return Ref{}, fmt.Errorf("%.40q names no waiting message: write it as w12", s)
}

func parseRef(s string, sources ...Source) (Ref, bool) {
	if s != "" {
		id, _ := strconv.ParseInt(s[1:], 10, 64)
		for _, source := range sources {
			if r := (Ref{source, id}); id > 0 && r.String() == s {
				return r, true
			}
		}
	}
	return Ref{}, false
}

// Filter selects kept messages. Empty fields match everything.
type Filter struct {
	Source                 Source
	BizID, Consumer, Topic string
	// Error is text that the last error must contain.
	Error string
	// After is the last message of the page before.
	After Ref
	// NewestFirst reverses the order within each source.
	NewestFirst bool

	// only and letterKey each select one message, for the operations that read one.
	only      Ref
	letterKey string
	// among is "id IN (...)" with its ids, or empty. It is set by [Filter.Among].
	among string
}

// Among narrows the filter to some ids, of which there is at least one.
func (f Filter) Among(ids []int64) Filter {
	f.among = withSortedIDs("id IN (...)", ids)
	return f
}

// Sources lists the tables in which the filter can match. The outbox comes first,
// because its parked rows hold up other messages. Waiting rows match only if they are asked for.
func (f Filter) Sources() []Source {
	if f.Source == FromWaiting {
		return []Source{FromWaiting}
	}
	var sources []Source
	if f.Source != FromConsumer && f.Consumer == "" && f.After.Source != FromConsumer {
		sources = append(sources, FromOutbox)
	}
	if f.Source != FromOutbox {
		sources = append(sources, FromConsumer)
	}
	return sources
}

// fill puts the filter's conditions and order in place of the "..." in a statement
// on source.
func (f Filter) fill(db *database.DB, source Source, statement string) (string, []any) {
	conditions, args := f.conditions(db, source, "topic")
	order := " ORDER BY id"
	if f.NewestFirst {
		order += " DESC"
	}
	return strings.Replace(statement, "...", conditions+order, 1), args
}

// conditions has none for a field that is empty, so that an index can serve the rest.
func (f Filter) conditions(db *database.DB, source Source, topicColumn string) (string, []any) {
	contains := "instr(last_error, ?) > 0"
	if db.Syntax().Name == "postgres" {
		contains = "position(?::bytea IN last_error) > 0"
	}
	beyond := "id > ?"
	if f.NewestFirst {
		beyond = "id < ?"
	}
	var conditions []string
	if f.among != "" {
		conditions = append(conditions, f.among)
	}
	var args []any
	where := func(used bool, condition string, arg any) {
		if used {
			conditions, args = append(conditions, condition), append(args, arg)
		}
	}
	where(f.only.Source != "", "id = ?", f.only.ID)
	where(f.letterKey != "", "letter_key = ?", []byte(f.letterKey))
	where(f.BizID != "", "biz_id = ?", []byte(f.BizID))
	where(f.Consumer != "", "consumer = ?", []byte(f.Consumer))
	where(f.Topic != "", topicColumn+" = ?", []byte(f.Topic))
	where(f.Error != "", contains, []byte(f.Error))
	where(f.After.Source == source, beyond, f.After.ID)
	return cmp.Or(strings.Join(conditions, " AND "), "1 = 1"), args
}

// Detail says how many bytes a read takes from the columns that have no limit of their own.
type Detail struct{ name, cause, metadata, payload int }

// AllBytes is more than any column holds.
const AllBytes = 1<<31 - 2

const maxNameBytes = 1 << 10

// largeMessageBytes is the size that a read of content allows for. A message is
// often kept because it is too large, and its size is not known before the read.
const largeMessageBytes = 32 << 20

var (
	// Summary leaves out metadata and payload, so that a page is small however large its messages are.
	Summary = Detail{name: maxNameBytes, cause: maxErrorBytes}
	// Whole cuts nothing.
	Whole = Detail{AllBytes, AllBytes, AllBytes, AllBytes}
)

// WithPayload is a [Summary] with the metadata, and up to n bytes of the payload.
func WithPayload(n int) Detail { return Detail{maxNameBytes, maxErrorBytes, AllBytes, n} }

// KeptMessages reads the kept messages of one table. Each table gives the
// statements, in which "..." stands for a [Filter]'s conditions and order.
type KeptMessages struct {
	db     *database.DB
	source Source
	heads  headSQL
	// list selects what scan reads. Its placeholders are the bytes to take of topic,
	// message_id, metadata, payload and last_error, in that order, and at the end a LIMIT.
	list string
	scan func(dbconn.Scan, *Kept) error
	// complete, if set, adds what a message's row does not hold. It reports false
	// if the message has gone since that row was read.
	complete func(context.Context, dbconn.Querier, *Kept, Detail) (bool, error)
}

// Kept returns the kept messages of a source.
func (s *Set) Kept(source Source) *KeptMessages {
	switch source {
	case FromOutbox:
		return s.Outbox.Parked
	case FromWaiting:
		return s.WaitingReport.Kept
	default:
		return s.DeadLetters.Kept
	}
}

// List returns up to limit messages that match f.
func (t *KeptMessages) List(ctx context.Context, f Filter, d Detail, limit int) ([]Kept, error) {
	return t.read(ctx, t.db.Pool(), f, d, limit)
}

// Get returns one message, or [ErrNotFound].
func (t *KeptMessages) Get(ctx context.Context, id int64, d Detail) (Kept, error) {
	return t.readOne(ctx, t.db.Pool(), Filter{only: Ref{t.source, id}}, d)
}

func (t *KeptMessages) readOne(ctx context.Context, q dbconn.Querier, f Filter, d Detail) (Kept, error) {
	list, err := t.read(ctx, q, f, d, 1)
	if err := found(int64(len(list)), err); err != nil {
		return Kept{}, err
	}
	return list[0], nil
}

func (t *KeptMessages) read(ctx context.Context, q dbconn.Querier, f Filter, d Detail, limit int) ([]Kept, error) {
	if d.metadata > 0 || d.payload > 0 {
		ctx = dbconn.ExpectReply(ctx, largeMessageBytes)
	}
	query, conditions := f.fill(t.db, t.source, t.list)
	args := append([]any{d.name, d.name, d.metadata, d.payload, d.cause}, conditions...)
	var rows []Kept
	err := t.db.Query(ctx, q, func(scan dbconn.Scan) error {
		rows = append(rows, Kept{Ref: Ref{Source: t.source}})
		return t.scan(scan, &rows[len(rows)-1])
	}, query, append(args, limit)...)
	if err != nil {
		return nil, err
	}
	if t.complete == nil {
		return rows, nil
	}
	list := rows[:0]
	for _, k := range rows {
		if present, err := t.complete(ctx, q, &k, d); err != nil {
			return nil, err
		} else if present {
			list = append(list, k)
		}
	}
	return list, nil
}

// PageSize checks the Limit of a store.Filter, and applies its default.
func PageSize(limit int) (int, error) {
	const defaultPage, maxPage = 100, 1000
	if limit < 0 || limit > maxPage {
		return 0, fmt.Errorf("oncemill: Filter.Limit is %d, and must be from 1 to %d", limit, maxPage)
	}
	return cmp.Or(limit, defaultPage), nil
}
