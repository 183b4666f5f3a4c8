package dialect

import "strings"

// List joins n copies of item with commas. n is at least 1.
func List(item string, n int) string {
	return item + strings.Repeat(","+item, n-1)
}

// NotNull keeps a nil slice from being stored as NULL.
func NotNull(b []byte) []byte {
	if b == nil {
		return []byte{}
	}
	return b
}
