package httpidem

import (
	"fmt"
	"net/http"
	"slices"
)

// response is a whole response, not yet sent.
type response struct {
	status   int
	header   http.Header
	body     []byte
	replayed bool
}

// invitesRetry reports a status that would be wrong to give to every repeat.
func (res *response) invitesRetry() bool {
	switch res.status {
	case http.StatusRequestTimeout, http.StatusTooEarly, http.StatusTooManyRequests:
		return true
	}
	return res.status >= http.StatusInternalServerError
}

func (res *response) send(w http.ResponseWriter) {
	header := w.Header()
	for name, values := range res.header {
		if name == "Set-Cookie" || name == "Vary" { // lists that outer middleware adds to as well
			values = slices.Concat(header[name], values)
		}
		header[name] = values
	}
	if res.replayed {
		header.Set(HeaderReplayed, "true")
	}
	w.WriteHeader(res.status)
	_, _ = w.Write(res.body) // a client that has gone gets it from its retry
}

// recorder holds back what a handler writes. It has no Flush, Hijack or Unwrap,
// so nothing can reach the client before the commit. Its header starts empty,
// so that what outer middleware set for one request is never stored.
type recorder struct {
	response
	pending     http.Header
	size, limit int
}

func newRecorder(limit int) *recorder { return &recorder{pending: http.Header{}, limit: limit} }

func (r *recorder) Header() http.Header { return r.pending }

func (r *recorder) WriteHeader(status int) {
	if status < 100 || status > 999 {
		// The server would panic too, but only after the commit.
		panic(fmt.Sprintf("invalid WriteHeader code %d", status))
	}
	if r.status != 0 || status < http.StatusOK {
		return
	}
	r.status, r.header = status, r.pending.Clone()
	for name, values := range r.header {
		for _, value := range values {
			r.size += len(name) + len(value)
		}
	}
}

func (r *recorder) Write(p []byte) (int, error) {
	r.WriteHeader(http.StatusOK)
	r.size += len(p)
	if err := r.overflow(); err != nil {
		return 0, err
	}
	r.body = append(r.body, p...)
	return len(p), nil
}

func (r *recorder) overflow() error {
	if r.size <= r.limit {
		return nil
	}
	return &problemError{http.StatusInternalServerError,
		fmt.Sprintf("The response is over the limit of %d bytes, so the request was rolled back.", r.limit)}
}

func (r *recorder) result() (*response, error) {
	r.WriteHeader(http.StatusOK)
	return &r.response, r.overflow()
}
