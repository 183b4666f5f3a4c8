package dbconn

import (
	"database/sql"
	"fmt"
)

// Text scans a binary column into a string, byte for byte. NULL gives "".
func Text(dest *string) sql.Scanner { return (*text)(dest) }

type text string

func (t *text) Scan(src any) error {
	switch v := src.(type) {
	case nil:
		*t = ""
	case []byte:
		*t = text(v)
	case string:
		*t = text(v)
	default:
		return fmt.Errorf("a %T is not text", src)
	}
	return nil
}
