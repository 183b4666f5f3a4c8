package middleware

import (
	"context"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/wire"
	"github.com/oncemill/oncemill/middleware/internal/stack"
)

// job is one try of a message, with the record that it claims.
type job struct {
	*stack.Message
	claim engine.Claim
	// inexact is set if the message matched a record that has another fingerprint.
	inexact bool
	// cacheKey is set before the claim, so a commit is never remembered under a
	// later epoch of the database, which may have lost it.
	cacheKey string
}

func newJob(m *stack.Message) *job {
	j := &job{Message: m, claim: engine.Claim{Unverified: m.Unverified, Fence: m.Fence, Record: m.Record()}}
	j.claim.Record.Matches = j.matches
	return j
}

// Context and Claim make a job a [grouping.Job].
func (j *job) Context() context.Context { return j.Ctx }
func (j *job) Claim() *engine.Claim     { return &j.claim }

// matches reports whether the key's first record was written for this content,
// although its fingerprint is not the message's.
func (j *job) matches(first *engine.Record) bool {
	r := &j.claim.Record
	sameUUID := r.MessageID != "" && r.MessageID == first.MessageID
	samePlace := r.Offset >= 0 && r.Offset == first.Offset && r.Partition == first.Partition && r.Topic == first.Topic
	j.inexact = j.Content.Matches(first.Fingerprint, sameUUID || samePlace)
	return j.inexact
}

// copyIn returns the message for one run of a handler. Acking it reaches no broker.
func (j *job) copyIn(ctx context.Context, tx *engine.Tx) *message.Message {
	msg := wire.CopyForHandler(j.Msg)
	msg.SetContext(tx.Enter(ctx, j.Key))
	return msg
}
