package configfile

import (
	"regexp"
	"strconv"
	"strings"

	"github.com/agnivade/levenshtein"
)

// Suggest returns "; did you mean X?" for the known name nearest to a misspelt
// one, or nothing if none is near.
func Suggest(name string, known []string) string {
	const longestName = 100
	if len(name) > longestName {
		return ""
	}
	best, limit := "", 3
	for _, candidate := range known {
		if d := levenshtein.ComputeDistance(strings.ToLower(name), strings.ToLower(candidate)); d < limit {
			best, limit = candidate, d
		}
	}
	if best == "" {
		return ""
	}
	return "; did you mean " + best + "?"
}

var plainName = regexp.MustCompile(`^[\pL\pN_.-]{0,64}`)

// Quote quotes a name for an error, up to its first odd character. What follows
// that may be a value whose separator was mistyped, as in password:secret.
func Quote(name string) string {
	if plain := plainName.FindString(name); plain != name {
		return strconv.Quote(plain + "...")
	}
	return strconv.Quote(name)
}
