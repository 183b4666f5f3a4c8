package rabbitmq

import (
	"archive/zip"
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"encoding/json"
	"fmt"
	"io"
	"regexp"
	"strings"

	"github.com/oncemill/oncemill/internal/wire"
)

var decompressors = map[string]func([]byte) (io.Reader, error){
	"gzip":    gunzip,
	"x-gzip":  gunzip,
	"deflate": inflate,
	"zlib":    inflate,
	"zip":     unzip,
}

func gunzip(body []byte) (io.Reader, error)  { return gzip.NewReader(bytes.NewReader(body)) }
func inflate(body []byte) (io.Reader, error) { return zlib.NewReader(bytes.NewReader(body)) }

func unzip(body []byte) (io.Reader, error) {
	archive, err := zip.NewReader(bytes.NewReader(body), int64(len(body)))
	if err != nil {
		return nil, err
	}
	if len(archive.File) != 1 {
		return nil, fmt.Errorf("the archive holds %d files, not one", len(archive.File))
	}
	return archive.File[0].Open()
}

// plainEncoding matches what producers put in content_encoding for a body that
// is not compressed: a character set, a word for none, or a media type.
var plainEncoding = regexp.MustCompile(`^(utf|ucs|iso|windows|cp|gb|big5|shift|euc|koi|latin|(us-)?ascii|identity|binary|none|[78]bit|\w+/)`)

// decompress undoes a content_encoding, and returns what is left of it. Spring
// writes the outermost compression first and the character set last, as in
// "gzip, UTF-8" or, in older versions, "gzip:UTF-8".
func decompress(body []byte, encoding string) (plain []byte, rest string, err error) {
	// All the layers share the limit, so that nesting cannot multiply the work.
	room := wire.MaxUnpackedBytes
	for plain, rest = body, strings.TrimSpace(encoding); rest != ""; {
		name, inner := rest, ""
		if at := strings.IndexAny(rest, ",:"); at >= 0 {
			name, inner = rest[:at], rest[at+1:]
		}
		name = strings.ToLower(strings.TrimSpace(name))
		open, compressed := decompressors[name]
		switch {
		case !compressed && plainEncoding.MatchString(name):
			// A compression may follow, as in HTTP's order: "UTF-8, gzip".
			if inner == "" {
				return plain, rest, nil
			}
		case len(plain) == 0 || json.Valid(plain):
			// No compression yields JSON, so the label is wrong or is not about compression.
			return plain, rest, nil
		case !compressed:
			return nil, "", fmt.Errorf("content_encoding %.60q is not known: have the producer use gzip, deflate or zip, "+
				"or undo it in a Marshaler given to rabbitmq.WithConfig", name)
		default:
			if plain, err = readAtMost(open, plain, room); err != nil {
				return nil, "", fmt.Errorf("cannot undo content_encoding %s: %w", name, err)
			}
			room -= len(plain)
		}
		rest = strings.TrimSpace(inner)
	}
	return plain, "", nil
}

func readAtMost(open func([]byte) (io.Reader, error), body []byte, limit int) ([]byte, error) {
	r, err := open(body)
	if err != nil {
		return nil, err
	}
	plain, err := io.ReadAll(io.LimitReader(r, int64(limit)+1))
	if len(plain) > limit {
		return nil, fmt.Errorf("the body unpacks to more than %d bytes", wire.MaxUnpackedBytes)
	}
	return plain, err
}
