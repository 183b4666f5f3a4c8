package deadletter

import (
	"context"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/wire"
)

// LetterKey is shared by a message's repeats. Other content under the same key
// gets its own, as it may be the correction of the first.
func LetterKey(key oncemill.Key, fingerprint []byte) []byte {
	digest := wire.Digest(key)
	copy(digest[len(digest)/2:], fingerprint)
	return digest[:]
}

// Has reports whether a letter is still there.
func (t Table) Has(ctx context.Context, letterKey []byte) (bool, error) {
	rows, err := t.read(ctx, t.engine.Pool(), "letter_key = ?", letterKey)
	return len(rows) > 0, err
}
