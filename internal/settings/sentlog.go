package settings

import (
	"errors"
	"math"
	"regexp"

	"github.com/dustin/go-humanize"

	"github.com/oncemill/oncemill/internal/broker/driver"
)

var sentLogSettings = section{
	"age": func(s *Settings, value string) (err error) {
		s.SentLog.Age, err = ParseSpan(value)
		return err
	},
	"max_size": func(s *Settings, value string) (err error) {
		s.SentLog.MaxBytes, err = ParseSize(value)
		return err
	},
	"only_ids": func(s *Settings, value string) (err error) {
		s.SentLog.OnlyIDs, err = driver.ParseBool(value)
		return err
	},
	"off": func(s *Settings, value string) (err error) {
		s.SentLog.Off, err = driver.ParseBool(value)
		return err
	},
}

// sizeWithUnit has no fraction and no separator, because 1,500 and 1.500 mean different sizes in different countries.
var sizeWithUnit = regexp.MustCompile(`(?i)^[0-9]+ ?[kmgt]i?b?$`)

// ParseSize reads a number of bytes above zero, such as 500MB or 2GiB.
func ParseSize(text string) (int64, error) {
	n, err := humanize.ParseBytes(text)
	if err != nil || n == 0 || n > math.MaxInt64 || !sizeWithUnit.MatchString(text) {
		return 0, errors.New("want a whole number above 0 with a unit, such as 500MB or 2GiB")
	}
	return int64(n), nil
}
