package console

import (
	"context"
	"encoding/hex"
	"fmt"
	"html/template"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/oncemill/oncemill/internal/ops/display"
	"github.com/oncemill/oncemill/internal/ops/inspect"
	"github.com/oncemill/oncemill/internal/ops/kept"
	"github.com/oncemill/oncemill/internal/tables"
)

// What a page shows of one message.
const (
	maxTextBytes   = 64 << 10
	maxBinaryBytes = 4 << 10
	maxHeaders     = 200
	maxHeaderBytes = 2 << 10
)

type messageView struct {
	inspect.Parked
	Headers     []headerView
	MoreHeaders int64
	Content     string
	Binary      bool
	ShownBytes  int64
	Mismatch    *kept.Mismatch
	// History is what happened to the message, oldest first.
	History []historyView
	// Unread says why a part of the page is missing.
	Unread []display.Text
	// Back is the query with which a change returns to the message's trace.
	Back template.URL
}

// maxHistory bounds the entries that a page reads of one bizId.
const maxHistory = 500

type historyView struct {
	Time         time.Time
	What         string
	Actor, Error display.Text
}

type headerView struct {
	inspect.Header
	Cut bool
}

func (c *Console) get(r *http.Request, query url.Values, payloadBytes int) (m inspect.Message, err error) {
	ref, err := parseRef(query.Get("ref"))
	if err != nil {
		return m, badRequest(err)
	}
	err = c.query(r.Context(), func(ctx context.Context) (err error) {
		m, err = c.store.Get(ctx, ref, payloadBytes)
		return err
	})
	return m, err
}

func (c *Console) message(w http.ResponseWriter, r *http.Request, query url.Values) error {
	m, err := c.get(r, query, maxTextBytes+1) // one more, to see whether the cut splits a character
	if err != nil {
		return err
	}
	v := messageView{
		Parked: m.Parked, MoreHeaders: int64(max(len(m.Metadata)-maxHeaders, 0)),
		Back: queryPart(url.Values{"id": {m.BizID.String()}}),
	}
	c.addBackground(r.Context(), &v)
	for _, h := range m.Metadata[:min(len(m.Metadata), maxHeaders)] {
		short := inspect.Header{Name: start(h.Name, maxHeaderBytes), Value: start(h.Value, maxHeaderBytes)}
		v.Headers = append(v.Headers, headerView{short, short != h})
	}
	payload := start(m.Payload, maxTextBytes)
	if v.Binary = !utf8.ValidString(string(payload)) || strings.Contains(string(payload), "\x00"); v.Binary {
		payload = payload[:min(len(payload), maxBinaryBytes)]
		v.Content = hex.Dump([]byte(payload))
	} else {
		v.Content = payload.Block()
	}
	v.ShownBytes = int64(len(payload))
	return c.render(w, http.StatusOK, page{Name: "message", Title: m.Ref.String(), Body: v})
}

// addBackground reads other tables than the message's own. The page can do without them.
func (c *Console) addBackground(ctx context.Context, v *messageView) {
	if err := c.query(ctx, func(ctx context.Context) (err error) {
		v.Mismatch, err = c.kept.MismatchOf(ctx, v.Ref)
		return err
	}); err != nil {
		v.Unread = append(v.Unread, display.Text("The records of its key could not be read: "+err.Error()))
	}
	var entries []tables.HistoryEntry
	if err := c.query(ctx, func(ctx context.Context) (err error) {
		entries, err = c.engine.Tables().History.OfID(ctx, string(v.BizID), maxHistory)
		return err
	}); err != nil {
		v.Unread = append(v.Unread, display.Text("Its history could not be read: "+err.Error()))
	} else if len(entries) == maxHistory {
		v.Unread = append(v.Unread, display.Text(fmt.Sprintf("Only the latest %d entries of this bizId's history were read.", maxHistory)))
	}
	for _, e := range slices.Backward(entries) {
		if v.owns(e) {
			v.History = append(v.History, shownEntry(e))
		}
	}
}

// owns reports whether an entry of the message's bizId is about this message. An entry
// that names its ref is, whatever key the message had then.
func (v *messageView) owns(e tables.HistoryEntry) bool {
	if e.Actor != "" && e.Detail == v.Ref.String() {
		return true
	}
	if v.Ref.Source == tables.FromOutbox || e.Key.Consumer != string(v.Consumer) || e.Key.ExecuteTime != v.ExecuteTime {
		return false
	}
	// A mismatch that is applied as new gets a suffix on its bizType.
	switch bizType, why := string(v.BizType), v.Mismatch; {
	case why != nil && why.Decided && strings.HasPrefix(bizType, e.Key.BizType+"#"):
		return true
	case why != nil && why.AsNew != nil && e.Key.BizType == string(why.AsNew.BizType):
		return true
	default:
		return e.Key.BizType == bizType
	}
}

func shownEntry(e tables.HistoryEntry) historyView {
	v := historyView{Time: e.Time, What: string(e.Kind), Actor: display.Text(e.Actor)}
	if e.Kind == tables.HistoryFailed || e.Kind == tables.HistoryParked {
		if v.Error = display.Text(e.Detail); e.Attempts > 0 {
			v.What += " after " + display.Count(int64(e.Attempts), "attempt")
		}
	} else if _, err := parseRef(e.Detail); err == nil {
		v.What += " (" + e.Detail + ")"
	}
	return v
}

// start returns up to limit bytes, and splits no character.
func start(t display.Text, limit int) display.Text {
	if len(t) <= limit {
		return t
	}
	for end := limit; end > limit-utf8.UTFMax; end-- {
		if utf8.RuneStart(t[end]) {
			return t[:end]
		}
	}
	return t[:limit]
}

// payload gives the exact bytes, as a file that a browser will not display.
func (c *Console) payload(w http.ResponseWriter, r *http.Request, query url.Values) error {
	m, err := c.get(r, query, inspect.WholePayload)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Content-Disposition", `attachment; filename="`+m.Ref.String()+`.bin"`)
	w.Header().Set("Content-Length", strconv.Itoa(len(m.Payload)))
	_, _ = io.WriteString(w, string(m.Payload))
	return nil
}
