package httpidem

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/oncemill/oncemill/internal/wire"
)

// request is a request that has been read whole, so that it can run more than once.
type request struct {
	original *http.Request
	body     []byte
	// key is a digest of the caller and its key, or nil if it sent none.
	key         []byte
	fingerprint []byte
}

func (g *Guard) read(w http.ResponseWriter, r *http.Request) (*request, error) {
	key, err := g.scopedKey(r)
	if err != nil {
		return nil, err
	}
	body, err := readBody(w, r, int64(g.cfg.MaxRequestBytes))
	if err != nil {
		return nil, err
	}
	if key != nil && len(body) == 0 && r.ContentLength > 0 && len(r.PostForm) == 0 && r.MultipartForm == nil {
		return nil, errors.New("httpidem: outer middleware has consumed the body, so requests cannot be told apart: have it restore r.Body")
	}
	fingerprint, err := fingerprintOf(r, body)
	if err != nil {
		return nil, err
	}
	return &request{original: r, body: body, key: key, fingerprint: fingerprint}, nil
}

func (g *Guard) scopedKey(r *http.Request) ([]byte, error) {
	values := r.Header.Values(HeaderKey)
	switch {
	case len(values) == 0 && g.cfg.KeyOptional:
		return nil, nil
	case len(values) == 0:
		return nil, badKey("is missing")
	case len(values) > 1:
		return nil, badKey("appears more than once")
	}
	key, err := parseKey(values[0])
	if err != nil {
		return nil, badKey(err.Error())
	}
	caller := ""
	if !g.cfg.SharedKeys {
		if caller = g.cfg.Caller(r); caller == "" {
			return nil, &problemError{http.StatusForbidden, "An " + HeaderKey + " needs an authenticated caller."}
		}
	}
	return wire.Sum([]byte(caller), []byte(key)), nil
}

func badKey(fault string) error {
	return &problemError{http.StatusBadRequest, "The " + HeaderKey + " header " + fault + "."}
}

func readBody(w http.ResponseWriter, r *http.Request, limit int64) (body []byte, err error) {
	switch {
	case r.ContentLength > limit:
		err = &http.MaxBytesError{Limit: limit}
	case r.Body != nil:
		body, err = io.ReadAll(http.MaxBytesReader(w, r.Body, limit))
	}
	if tooLarge, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return nil, &problemError{http.StatusRequestEntityTooLarge, fmt.Sprintf("The body is over the limit of %d bytes.", tooLarge.Limit)}
	} else if err != nil {
		return nil, &problemError{http.StatusBadRequest, "The body could not be read to its end."}
	}
	return body, nil
}

// fresh returns the request for one run of the handler, and its clean-up.
func (req *request) fresh(ctx context.Context) (*http.Request, func()) {
	r := req.original.Clone(ctx)
	r.Body = io.NopCloser(bytes.NewReader(req.body))
	return r, func() {
		// The server removes only the files of the request that it made.
		if r.MultipartForm != nil && req.original.MultipartForm == nil {
			_ = r.MultipartForm.RemoveAll()
		}
	}
}
