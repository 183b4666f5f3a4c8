package inspect

import (
	"fmt"
	"strconv"
)

// Source is the table in which a parked message waits.
type Source string

// The sources.
const (
	Consumer Source = "consumer"
	Outbox   Source = "outbox"
)

// Ref names a parked message: d12 is dead letter 12, and o12 outbox row 12. The
// two tables count separately, so a bare number could discard the wrong one.
type Ref struct {
	Source Source
	ID     int64
}

func (r Ref) String() string {
	if r.Source == Outbox {
		return "o" + strconv.FormatInt(r.ID, 10)
	}
	return "d" + strconv.FormatInt(r.ID, 10)
}

// MarshalText gives the same as String.
func (r Ref) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

// ParseRef reads exactly what [Ref.String] writes.
func ParseRef(s string) (Ref, error) {
	if s != "" {
		id, _ := strconv.ParseInt(s[1:], 10, 64)
		for _, r := range [...]Ref{{Consumer, id}, {Outbox, id}} {
			if id > 0 && r.String() == s {
				return r, nil
			}
		}
	}
	return Ref{}, fmt.Errorf("%.40q names no parked message: write d12 for a dead letter, or o12 for an outbox row", s)
}
