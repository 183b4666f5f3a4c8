package httpidem

import (
	"errors"
	"fmt"
	"strings"
)

// parseKey reads a String of RFC 9651, as the draft asks, or the bare key that
// most clients send. Both spellings of a key give the same result.
func parseKey(value string) (string, error) {
	key := strings.Trim(value, " \t")
	if strings.ContainsFunc(key, func(r rune) bool { return r < ' ' || r > '~' }) {
		return "", errors.New("has a character that is not printable ASCII")
	}
	if rest, quoted := strings.CutPrefix(key, `"`); quoted {
		var err error
		if key, err = unquote(rest); err != nil {
			return "", err
		}
	} else if strings.ContainsAny(key, `", \`) {
		// A proxy may have joined two headers with a comma.
		return "", errors.New("has a space, a comma, a quote or a backslash, and so must be quoted")
	}
	switch {
	case key == "":
		return "", errors.New("is empty")
	case len(key) > MaxKeyBytes:
		return "", fmt.Errorf("is %d bytes, and the limit is %d", len(key), MaxKeyBytes)
	}
	return key, nil
}

// unquote reads what follows an opening quote.
func unquote(s string) (string, error) {
	var key strings.Builder
	for i := 0; i < len(s); i++ {
		switch s[i] {
		case '"':
			if i != len(s)-1 {
				return "", errors.New("goes on after its closing quote")
			}
			return key.String(), nil
		case '\\':
			if i++; i == len(s) || (s[i] != '"' && s[i] != '\\') {
				return "", errors.New("has a backslash before something other than a quote or a backslash")
			}
		}
		key.WriteByte(s[i])
	}
	return "", errors.New("has no closing quote")
}
