package kafka

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"syscall"

	"github.com/IBM/sarama"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/backoff"
)

// errLogReplaced means that a position belongs to a log that the broker no longer has.
var errLogReplaced = errors.New("the log has been replaced")

func isAny(err error, targets ...error) bool {
	return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
}

func isTooLarge(err error) bool {
	return isAny(err, sarama.ErrMessageSizeTooLarge, sarama.ErrMessageSetSizeTooLarge)
}

// isRefusal reports whether the broker turned a batch down for what it holds.
func isRefusal(err error) bool {
	return isTooLarge(err) || isAny(err, sarama.ErrInvalidRecord, sarama.ErrInvalidTopic)
}

// classify marks a failure to publish as permanent or as an outage. Missing
// rights are an outage: an operator can grant them, and the message is not at fault.
func classify(err error) error {
	switch {
	case err == nil || oncemill.IsPermanent(err):
		return err
	case isTooLarge(err):
		return oncemill.Permanent(fmt.Errorf("%w for the topic's max.message.bytes: %w", oncemill.ErrTooLarge, err))
	case isRefusal(err):
		return oncemill.Permanent(err)
	}
	return backoff.Unavailable(err)
}

func isTLSRefusal(err error) bool {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	// crypto/tls has no exported type for an alert from the peer.
	op, ok := errors.AsType[*net.OpError](err)
	return untrusted || ok && op.Op == "remote error"
}

func isHangUp(err error) bool {
	return isAny(err, io.EOF, io.ErrUnexpectedEOF, syscall.ECONNRESET, syscall.EPIPE)
}
