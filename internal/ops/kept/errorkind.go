package kept

import "strings"

// blank stands for a part of an error that differs from one message to the next.
const blank = "…"

// maxKindBytes is well under the bytes that are read of an error, so that two long errors
// whose ids differ in length are still cut at the same place.
const maxKindBytes = 256

// appendKind appends what an error shares with the others of its kind. Each quoted value,
// number, id and address becomes a blank, and so does a list of them. Each run of white
// space becomes one space. A panic's stack is left out.
//
// It runs on every kept message for each page, which is why it uses no regular expression.
func appendKind(kind []byte, cause string) []byte {
	cause, _, _ = strings.Cut(cause, "\ngoroutine ")
	start, afterBlank := len(kind), -1
	addBlank := func() {
		if afterBlank >= 0 && onlySeparators(kind[afterBlank:]) {
			kind = kind[:afterBlank]
			return
		}
		kind = append(kind, blank...)
		afterBlank = len(kind)
	}
	for i := 0; i < len(cause) && len(kind)-start < maxKindBytes+len(blank)+2; {
		rest, n := cause[i:], 1
		switch c := rest[0]; {
		case c <= ' ' && isSpace(c):
			if len(kind) > start && kind[len(kind)-1] != ' ' {
				kind = append(kind, ' ')
			}
		case c == '"' || c == '`' || (c == '\'' && (i == 0 || !isWordByte(cause[i-1]))): // not the ' of "can't"
			n = quotedLen(rest)
			addBlank()
		case c == '(' && i > 0 && cause[i-1] == '=': // PostgreSQL's Key (id)=(value)
			n = lenThrough(rest, ")")
			addBlank()
		case c == '[' && isIPv6(rest[1:lenThrough(rest, "]")]):
			n = lenThrough(rest, "]")
			addBlank()
		case strings.HasPrefix(rest, "“"):
			n = lenThrough(rest, "”")
			addBlank()
		case isWordByte(c):
			var varies bool
			if n, varies = word(rest); varies || (i > 0 && cause[i-1] == '=') || namesValue(kind[start:], rest[n:]) {
				addBlank()
			} else {
				kind = append(kind, rest[:n]...)
			}
		case (c == '-' || c == '+') && len(rest) > 1 && isDigit(rest[1]): // a sign
		default:
			kind = append(kind, c)
		}
		i += n
	}
	kind = kind[:min(len(kind), start+maxKindBytes)]
	if len(kind) > start && kind[len(kind)-1] == ' ' {
		kind = kind[:len(kind)-1]
	}
	return kind
}

// word returns the length of the word that s begins with, and whether it is a number, an
// id or an address. Punctuation between two parts, as in ORD-17 or db.local:5432, joins them.
func word(s string) (n int, varies bool) {
	onlyHex, caseChanges := true, 0
	for ; n < len(s); n++ {
		c := s[n]
		switch {
		case 'a' <= c && c <= 'z':
			onlyHex = onlyHex && c <= 'f'
		case 'A' <= c && c <= 'Z':
			onlyHex = onlyHex && c <= 'F'
			if n > 0 && 'a' <= s[n-1] && s[n-1] <= 'z' {
				caseChanges++
			}
		case isDigit(c):
			varies = true
		case c == '_':
			onlyHex = false
		case c == ':' && strings.HasPrefix(s[n:], "://"):
			if end := strings.IndexAny(s, " \t\r\n\"'"); end >= 0 {
				s = s[:end]
			}
			return len(strings.TrimRight(s, ":,;.)")), true
		case n+1 < len(s) && isWordByte(s[n+1]) && (c == '-' || c == '.' || c == '/' || c == '@' || c == '+' || (c == ':' && (varies || isDigit(s[n+1])))):
			varies = varies || c == '@'
		default:
			s = s[:n]
			n--
		}
	}
	// A random id may happen to have no digit. A name in camel case has longer parts.
	return n, varies || (onlyHex && n >= 8) || (n >= 12 && caseChanges*5 > n)
}

// namesValue reports whether a word with no digit is an id or a host, by the words around it.
func namesValue(before []byte, after string) bool {
	endsWith := func(s string) bool { return len(before) >= len(s) && string(before[len(before)-len(s):]) == s }
	return (endsWith("lookup ") && (strings.HasPrefix(after, ":") || strings.HasPrefix(after, " on "))) || endsWith("#")
}

// quotedLen takes all of s if the quote is not closed, because the error may have been cut.
func quotedLen(s string) int {
	for i := 1; i < len(s); i++ {
		if s[i] == '\\' && s[0] != '`' {
			i++
		} else if s[i] == s[0] && (s[0] != '\'' || i+1 == len(s) || !isWordByte(s[i+1])) { // not the ' of O'Brien
			return i + 1
		}
	}
	return len(s)
}

func lenThrough(s, end string) int {
	if i := strings.Index(s, end); i >= 0 {
		return i + len(end)
	}
	return len(s)
}

func isIPv6(s string) bool {
	return strings.Count(s, ":") >= 2 && strings.Trim(s, "0123456789abcdefABCDEF:.]") == ""
}

func onlySeparators(between []byte) bool {
	for _, c := range between {
		if c != ' ' && c != ',' && (c != ':' || len(between) > 1) {
			return false
		}
	}
	return true
}

func isSpace(c byte) bool { return c == ' ' || ('\t' <= c && c <= '\r') }
func isDigit(c byte) bool { return '0' <= c && c <= '9' }

func isWordByte(c byte) bool {
	return isDigit(c) || c == '_' || ('a' <= c && c <= 'z') || ('A' <= c && c <= 'Z')
}
