package httpidem

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"io"
	"maps"
	"mime/multipart"
	"net/http"
	"slices"

	"github.com/oncemill/oncemill/internal/wire"
)

// fingerprintOf tells a repeat from another request under the same key. The
// parsed form stands in for a body that outer middleware, such as a CSRF check,
// has already consumed.
func fingerprintOf(r *http.Request, body []byte) ([]byte, error) {
	target := cmp.Or(r.RequestURI, r.URL.RequestURI()) // RequestURI survives StripPrefix
	parts := [][]byte{[]byte(r.Method), []byte(target), body, []byte(r.PostForm.Encode())}
	if form := r.MultipartForm; form != nil {
		for _, field := range slices.Sorted(maps.Keys(form.File)) {
			for _, upload := range form.File[field] {
				sum, err := sumUpload(upload)
				if err != nil {
					return nil, fmt.Errorf("read an uploaded file: %w", err)
				}
				parts = append(parts, []byte(field), []byte(upload.Filename), sum)
			}
		}
	}
	return wire.Sum(parts...), nil
}

func sumUpload(upload *multipart.FileHeader) ([]byte, error) {
	file, err := upload.Open()
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	h := sha256.New()
	_, err = io.Copy(h, file)
	return h.Sum(nil), err
}
