package wire

import (
	"crypto/sha256"
	"encoding/binary"
)

// Sum returns a SHA-256 over the parts, each after its length as 8 big-endian
// bytes, so that no two lists share one. Stored keys derive from it, so it can
// never change.
func Sum(parts ...[]byte) []byte {
	h := sha256.New()
	for _, part := range parts {
		h.Write(binary.BigEndian.AppendUint64(nil, uint64(len(part))))
		h.Write(part)
	}
	return h.Sum(nil)
}
