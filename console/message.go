package console

import (
	"context"
	"encoding/hex"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/oncemill/oncemill/internal/ops/display"
	"github.com/oncemill/oncemill/internal/ops/inspect"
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
	// Addresses.
	Replay, Discard string
}

type headerView struct {
	inspect.Header
	Cut bool
}

func (c *Console) get(r *http.Request, query url.Values, payloadBytes int) (m inspect.Message, err error) {
	ref, err := tables.ParseRef(query.Get("ref"))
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
		Replay: link("replay", traceQuery(m.BizID)), Discard: link("discard", traceQuery(m.BizID)),
	}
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
