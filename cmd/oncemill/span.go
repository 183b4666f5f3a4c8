package main

import (
	"errors"
	"math"
	"strconv"
	"strings"
	"time"
)

const day = 24 * time.Hour

// span is a flag for a duration above zero, which may also be in whole days.
type span time.Duration

func (s *span) Set(text string) error {
	d, err := time.ParseDuration(text)
	if digits, inDays := strings.CutSuffix(text, "d"); inDays {
		var days uint64
		// An overflow could turn a very long retention into a short one.
		if days, err = strconv.ParseUint(digits, 10, 32); days <= math.MaxInt64/uint64(day) {
			d = time.Duration(days) * day
		}
	}
	if err != nil || d <= 0 {
		return errors.New("want a duration above 0 and below 292 years, with a unit, such as 30s, 12h or 90d")
	}
	*s = span(d)
	return nil
}

func (s *span) String() string {
	d := time.Duration(*s)
	if d == 0 {
		return "0" // which help takes for no default
	}
	if d%day == 0 {
		return strconv.FormatInt(int64(d/day), 10) + "d"
	}
	return d.String()
}

func (*span) Type() string { return "DURATION" }
