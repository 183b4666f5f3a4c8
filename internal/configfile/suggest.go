package configfile

import (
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
