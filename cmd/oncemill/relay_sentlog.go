package main

import (
	"cmp"
	"strconv"

	"github.com/spf13/pflag"

	"github.com/oncemill/oncemill/internal/settings"
	"github.com/oncemill/oncemill/outbox"
)

func addSentLogFlags(f *pflag.FlagSet, log *outbox.SentLog) {
	f.Var((*span)(&log.Age), "sent-log-age", "how long the sent log keeps a message (default 1d)")
	f.Var((*byteSize)(&log.MaxBytes), "sent-log-max-size", "about the most that the sent log keeps (default 1GiB)")
	f.BoolVar(&log.OnlyIDs, "sent-log-only-ids", false, "keep no payloads in the sent log, so a lost message can be found but not sent again")
	f.BoolVar(&log.Off, "sent-log-off", false, "keep no sent log")
}

// sentLog lays the flags over the environment and the file.
func (a *app) sentLog(f *pflag.FlagSet, flags outbox.SentLog) outbox.SentLog {
	log := a.settings.SentLog
	log.Age, log.MaxBytes = cmp.Or(flags.Age, log.Age), cmp.Or(flags.MaxBytes, log.MaxBytes)
	if f.Changed("sent-log-only-ids") {
		log.OnlyIDs = flags.OnlyIDs
	}
	if f.Changed("sent-log-off") {
		log.Off = flags.Off
	}
	return log
}

// byteSize is a flag for a number of bytes with a unit.
type byteSize int64

func (s *byteSize) Set(text string) error {
	n, err := settings.ParseSize(text)
	if err == nil {
		*s = byteSize(n)
	}
	return err
}

func (s *byteSize) String() string { return strconv.FormatInt(int64(*s), 10) }

func (*byteSize) Type() string { return "SIZE" }
