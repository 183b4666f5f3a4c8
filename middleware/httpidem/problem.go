package httpidem

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"

	"github.com/oncemill/oncemill"
)

// problemError is a refusal whose detail is fit for the client to read.
type problemError struct {
	status int
	detail string
}

func (p *problemError) Error() string { return p.detail }

var (
	errRunning = &problemError{http.StatusConflict,
		"A request with this " + HeaderKey + " is still running. Send it again shortly."}
	errReused = &problemError{http.StatusUnprocessableEntity,
		"This " + HeaderKey + " was used with another method, URL or body."}
	errStranded = &problemError{http.StatusInternalServerError,
		"The first request with this " + HeaderKey + " committed part of its work and stored no response. It will not be run again."}
	errUnavailable = &problemError{http.StatusServiceUnavailable,
		"The request may or may not have taken effect. Send it again with the same " + HeaderKey + "."}
	errInternal = &problemError{http.StatusInternalServerError, "The request failed."}
)

// explain turns an error into a response of RFC 9457. The cause of a server's
// fault goes to the log, never to the client.
func (g *Guard) explain(r *http.Request, err error) *response {
	p, known := errors.AsType[*problemError](err)
	switch {
	case known:
	case errors.Is(err, oncemill.ErrUnavailable), errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled),
		g.engine.Tables().IsConflict(err):
		p = errUnavailable
	default:
		p = errInternal
	}
	if p.status >= http.StatusInternalServerError && r.Context().Err() == nil {
		g.engine.Logger().ErrorContext(r.Context(), "idempotent request failed", "method", r.Method, "path", r.URL.Path, "error", err)
	}
	header := http.Header{"Content-Type": {"application/problem+json"}}
	if p == errRunning || p == errUnavailable {
		header.Set("Retry-After", "1")
	}
	body, _ := json.Marshal(struct { // strings and an int cannot fail
		Type   string `json:"type"`
		Title  string `json:"title"`
		Status int    `json:"status"`
		Detail string `json:"detail"`
	}{"about:blank", http.StatusText(p.status), p.status, p.detail})
	return &response{status: p.status, header: header, body: append(body, '\n')}
}
