package driver

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Options are an adapter's own settings by name. Each getter returns its
// fallback for an unset option, and an error that names the option, but never
// its value, for a bad one.
type Options map[string]string

// Int reads a positive whole number.
func (o Options) Int(name string, fallback int) (int, error) {
	return option(o, name, fallback, ParseCount)
}

// Bool reads true or false.
func (o Options) Bool(name string, fallback bool) (bool, error) {
	return option(o, name, fallback, ParseBool)
}

// Duration reads a positive duration.
func (o Options) Duration(name string, fallback time.Duration) (time.Duration, error) {
	return option(o, name, fallback, ParseDuration)
}

// OneOf reads one of the choices, in any case. The first is the fallback.
func (o Options) OneOf(name string, choices ...string) (string, error) {
	value := cmp.Or(o[name], choices[0])
	i := slices.IndexFunc(choices, func(c string) bool { return strings.EqualFold(c, value) })
	if i < 0 {
		return "", fmt.Errorf("option %s: want one of %s", name, strings.Join(choices, ", "))
	}
	return choices[i], nil
}

func option[T any](o Options, name string, fallback T, parse func(string) (T, error)) (T, error) {
	if o[name] == "" {
		return fallback, nil
	}
	value, err := parse(o[name])
	if err != nil {
		return value, fmt.Errorf("option %s: %w", name, err)
	}
	return value, nil
}

// ParseCount reads a positive whole number.
func ParseCount(text string) (int, error) {
	n, err := strconv.Atoi(strings.TrimSpace(text))
	if err != nil || n < 1 {
		return 0, errors.New("want a whole number above 0, in plain digits")
	}
	return n, nil
}

// ParseBool reads the spellings of true and false that YAML and shells use.
func ParseBool(text string) (bool, error) {
	switch strings.ToLower(strings.TrimSpace(text)) {
	case "true", "yes", "on", "1":
		return true, nil
	case "false", "no", "off", "0":
		return false, nil
	}
	return false, errors.New("want true or false")
}

// ParseDuration reads a positive duration with its unit.
func ParseDuration(text string) (time.Duration, error) {
	d, err := time.ParseDuration(strings.TrimSpace(text))
	if err != nil || d <= 0 {
		return 0, errors.New("want a duration above 0 with a unit, such as 500ms or 30s")
	}
	return d, nil
}
