package middleware

import (
	"crypto/rand"
	"encoding/hex"
	"errors"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/deadletter"
	"github.com/oncemill/oncemill/internal/identity"
	"github.com/oncemill/oncemill/internal/wire"
)

func (g *Guard) park(j *job, cause error, attempts int) error {
	letter := deadletter.Letter{Key: j.storableKey(), Topic: j.topic, Message: j.msg.Copy(), Err: cause, Attempts: attempts}
	letter.LetterKey = j.letterKey(letter.Key)
	delete(letter.Message.Metadata, wire.MetadataReplay)
	for failures := 1; ; failures++ {
		err := deadletter.Of(g.engine).Park(j.ctx, letter)
		if err == nil {
			break
		}
		g.engine.Logger().ErrorContext(j.ctx, "message cannot be parked yet", j.attrs("error", err)...)
		if !g.pause(j.ctx, failures) {
			return errors.Join(j.ctx.Err(), err, cause)
		}
	}
	g.engine.Logger().ErrorContext(j.ctx, "message parked as a dead letter", j.attrs("attempts", attempts, "error", cause)...)
	g.engine.Observe(j.ctx, j.event(oncemill.EventParked, cause))
	return nil
}

// storableKey gives a message without a valid key a stand-in id. It is a digest,
// so that repeats share it. Without an id it is random, because nothing shows
// that two such messages are the same.
func (j *job) storableKey() oncemill.Key {
	key := j.record.Key
	if key.Validate() == nil {
		return key
	}
	digest := wire.Digest(key)
	if key.BizID == "" {
		_, _ = rand.Read(digest[:]) // it never fails
	}
	sum := wire.Sum(digest[:], []byte(j.msg.Metadata[oncemill.MetadataExecuteTime]))
	key.BizID, key.ExecuteTime = identity.StandIn+hex.EncodeToString(sum[:16]), max(key.ExecuteTime, 0)
	key.BizType = key.BizType[:min(len(key.BizType), oncemill.MaxBizTypeBytes)]
	return key
}

// letterKey is shared by a message's repeats. Another payload under the same key
// gets its own, as it may be the correction of the first.
func (j *job) letterKey(key oncemill.Key) []byte {
	if j.letter != nil {
		return j.letter
	}
	digest := wire.Digest(key)
	copy(digest[len(digest)/2:], j.record.Fingerprint)
	return digest[:]
}
