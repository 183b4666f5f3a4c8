// Package erase removes the content of messages from where it is kept only for people: the
// sent log, the dead letters, and the errors in the history. Keys stay, so a repeat is still
// recognised and reconciling still works. A message that has yet to be sent or applied is left
// alone, because erasing it would lose it.
package erase

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/database/schema"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/ops/kept"
	"github.com/oncemill/oncemill/internal/ops/reconcile"
	"github.com/oncemill/oncemill/internal/tables"
	"github.com/oncemill/oncemill/internal/wire"
)

// pageRows bounds a read of the log, and letterPage one of the letters, whose metadata can be large.
const pageRows, letterPage = 1000, 100

// Selector names the messages, by either of its fields.
type Selector struct {
	IDs         []string
	OrderingKey string
}

// Validate refuses an empty value, which could match messages that merely have none.
func (s Selector) Validate() error {
	switch {
	case (len(s.IDs) == 0) == (s.OrderingKey == ""):
		return errors.New("name the messages in one way: by bizIds, or by an ordering key")
	case slices.ContainsFunc(s.IDs, func(id string) bool { return id == "" || len(id) > oncemill.MaxBizIDBytes }):
		return fmt.Errorf("a bizId is 1 to %d bytes", oncemill.MaxBizIDBytes)
	}
	return nil
}

// Counts is the rows that hold content of the selected messages.
type Counts struct {
	Logged  int64 `json:"logRows"`
	Letters int64 `json:"deadLetters"`
	Errors  int64 `json:"errors"`
}

// Total adds the kinds up.
func (c Counts) Total() int64 { return c.Logged + c.Letters + c.Errors }

// Untouched is the rows that hold such content, and are not erased.
type Untouched struct {
	Unsent  int64 `json:"outboxRows"`
	Waiting int64 `json:"waiting"`
}

// Plan is what was found. Running it changes nothing that was stored later, so a person agrees to exactly this.
type Plan struct {
	Counts
	// ErasedBefore counts the rows of the log that have nothing left to erase.
	ErasedBefore int64

	engine   *engine.Engine
	selector Selector
	// byID has the work for each bizId, which is one transaction.
	byID map[string]*work
}

type work struct {
	logged  map[int64][]byte
	letters map[int64]tables.Kept
	errors  int64
	// entries has one for each operation.
	entries map[tables.HistoryEntry]bool
}

func (p *Plan) workFor(bizID string) *work {
	if p.byID[bizID] == nil {
		p.byID[bizID] = &work{logged: map[int64][]byte{}, letters: map[int64]tables.Kept{}, entries: map[tables.HistoryEntry]bool{}}
	}
	return p.byID[bizID]
}

// Find changes nothing. For an ordering key it reads the whole log, which has no index on that.
func Find(ctx context.Context, e *engine.Engine, s Selector) (*Plan, error) {
	if err := s.Validate(); err != nil {
		return nil, err
	}
	p := &Plan{engine: e, selector: s, byID: map[string]*work{}}
	for _, id := range s.IDs {
		p.workFor(id)
	}
	if err := p.findLogged(ctx); err != nil {
		return nil, fmt.Errorf("search the sent log: %w", err)
	}
	if err := p.findLetters(ctx); err != nil {
		return nil, fmt.Errorf("search the dead letters: %w", err)
	}
	for id, w := range p.byID {
		var err error
		if w.errors, err = e.Tables().Eraser.CountErrors(ctx, id); err != nil {
			return nil, fmt.Errorf("search the history: %w", err)
		}
		p.Logged, p.Letters, p.Errors = p.Logged+int64(len(w.logged)), p.Letters+int64(len(w.letters)), p.Errors+w.errors
	}
	return p, nil
}

// FindUntouched counts what stays. Call it before [Find]: a message that moves on to the log
// or the letters meanwhile is then in one of the two counts.
func FindUntouched(ctx context.Context, e *engine.Engine, s Selector) (u Untouched, err error) {
	if len(s.IDs) == 0 {
		u.Unsent, u.Waiting, err = e.Tables().Eraser.CountLive(ctx, nil, s.OrderingKey)
	}
	for ids := range slices.Chunk(s.IDs, pageRows) {
		unsent, waiting, err := e.Tables().Eraser.CountLive(ctx, ids, "")
		if err != nil {
			return u, err
		}
		u.Unsent, u.Waiting = u.Unsent+unsent, u.Waiting+waiting
	}
	return u, err
}

// selects takes all the ids and ordering keys that a row has, in its columns and its headers.
func (p *Plan) selects(ids, orderingKeys []string) bool {
	if s := p.selector; s.OrderingKey != "" {
		return slices.Contains(orderingKeys, s.OrderingKey)
	}
	return slices.ContainsFunc(ids, func(id string) bool { return slices.Contains(p.selector.IDs, id) })
}

func (p *Plan) findLogged(ctx context.Context) error {
	eraser := p.engine.Tables().Eraser
	for ids := range slices.Chunk(p.selector.IDs, pageRows) {
		var rows []*tables.LoggedRow
		err := eraser.LoggedWithIDs(ctx, ids, func(row *tables.LoggedRow) { rows = append(rows, row) })
		if err = cmp.Or(err, p.addLogged(ctx, rows)); err != nil {
			return err
		}
	}
	// A row that another program inserted may have its id only in a header or the payload.
	for after := int64(0); ; {
		rows, err := eraser.LoggedAfter(ctx, after, len(p.selector.IDs) > 0, pageRows)
		if err = cmp.Or(err, p.addLogged(ctx, rows)); err != nil || len(rows) == 0 {
			return err
		}
		after = rows[len(rows)-1].Place.ID
	}
}

func (p *Plan) addLogged(ctx context.Context, rows []*tables.LoggedRow) error {
	for _, row := range rows {
		key, _, err := reconcile.KeyOf(ctx, p.engine.Tables().Sent, row)
		if err != nil {
			return err
		}
		msg, _ := row.Row.Message()
		if !p.selects([]string{key.BizID, row.Row.BizID}, []string{row.Row.OrderingKey, wire.Header(msg.Metadata, oncemill.MetadataKey)}) {
			continue
		}
		if row.Content == tables.SentErased {
			p.ErasedBefore++
			continue
		}
		md := keyHeaders(msg.Metadata, key)
		key.BizID = cmp.Or(key.BizID, row.Row.BizID)
		w := p.workFor(key.BizID)
		w.logged[row.Place.ID] = wire.EncodeMetadata(md)
		w.entries[tables.HistoryEntry{Kind: tables.HistoryErased, Key: key, Topic: row.Row.Topic}] = true
	}
	return nil
}

// findLetters reads all the letters, because one with a stand-in id has its own only in a header.
func (p *Plan) findLetters(ctx context.Context) error {
	for filter := (tables.Filter{}); ; {
		letters, err := p.engine.Tables().DeadLetters.Kept.List(ctx, filter, tables.WithPayload(0), letterPage)
		if err != nil || len(letters) == 0 {
			return err
		}
		for _, letter := range letters {
			p.addLetter(letter)
		}
		filter.After = letters[len(letters)-1].Ref
	}
}

// addLetter also takes a letter that was erased before, because a repeat may have given it a new error and parts.
func (p *Plan) addLetter(letter tables.Kept) {
	md := message.Metadata{}
	msg, delivery, _ := kept.Rebuild(letter.Content)
	if msg != nil {
		md = msg.Metadata
	}
	if !p.selects([]string{letter.Key.BizID, wire.Header(md, oncemill.MetadataBizID)},
		[]string{wire.OrderingKey(md, delivery), wire.Header(md, oncemill.MetadataKey)}) {
		return
	}
	key := letter.Key
	if tables.IsStandIn(key.BizID) {
		key.BizID = wire.Header(md, oncemill.MetadataBizID)
	}
	letter.Content.Metadata = wire.EncodeErased(keyHeaders(md, key))
	w := p.workFor(letter.Key.BizID)
	w.letters[letter.Ref.ID] = letter
	w.entries[tables.HistoryEntry{Kind: tables.HistoryErased, Key: letter.Key, Topic: letter.Topic, Detail: letter.Ref.String()}] = true
}

// keyHeaders returns the headers that stay. The key is spelled out, because some of it may have come from what goes.
func keyHeaders(md message.Metadata, key oncemill.Key) message.Metadata {
	left := message.Metadata{
		oncemill.MetadataBizID: key.BizID, oncemill.MetadataBizType: key.BizType,
		oncemill.MetadataKey: md[oncemill.MetadataKey], wire.MetadataReplay: md[wire.MetadataReplay],
	}
	if key.ExecuteTime != 0 {
		left[oncemill.MetadataExecuteTime] = strconv.FormatInt(key.ExecuteTime, 10)
	}
	maps.DeleteFunc(left, func(_, value string) bool { return value == "" })
	return left
}

// Run erases what was found, and calls progress with each number of rows that are done.
// After an error, a new plan has what is left.
func (p *Plan) Run(ctx context.Context, progress func(rows int)) error {
	if err := p.engine.Allows(schema.Erasing); err != nil {
		return err
	}
	for _, id := range slices.Sorted(maps.Keys(p.byID)) {
		w := p.byID[id]
		if w.errors > 0 && len(w.entries) == 0 {
			w.entries[tables.HistoryEntry{Kind: tables.HistoryErased, Key: oncemill.Key{BizID: id}}] = true
		}
		if len(w.entries) == 0 {
			continue
		}
		if err := p.engine.Maintain(ctx, func(ctx context.Context, tx *engine.Tx) error { return w.run(ctx, tx, id) }); err != nil {
			return err
		}
		progress(len(w.logged) + len(w.letters) + int(w.errors))
	}
	return nil
}

func (w *work) run(ctx context.Context, tx *engine.Tx, bizID string) error {
	t := tx.Engine().Tables()
	for _, id := range slices.Sorted(maps.Keys(w.logged)) {
		if err := t.Eraser.Logged(ctx, tx, id, w.logged[id]); err != nil {
			return err
		}
	}
	for _, id := range slices.Sorted(maps.Keys(w.letters)) {
		if err := t.Eraser.Letter(ctx, tx, w.letters[id], w.letters[id].Content.Metadata); err != nil {
			return err
		}
	}
	for entry := range w.entries {
		if err := t.History.AddIn(ctx, tx, entry); err != nil {
			return err
		}
	}
	return t.Eraser.Errors(ctx, tx, bizID)
}
