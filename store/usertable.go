package store

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/database/dialect"
	"github.com/oncemill/oncemill/internal/engine"
)

// Errors of [States.Move] and [Versions.Update]. Neither is permanent, so the
// guard retries. Neither counts as an outage, because the awaited message may be
// queued behind this one, and can only run once this one is parked.
var (
	// ErrTooEarly means that the row has not yet reached the state or version
	// that the change starts from.
	ErrTooEarly = errors.New("oncemill: too early")
	// ErrNoRow means that no row has the id, or none yet.
	ErrNoRow = errors.New("oncemill: no such row")
)

// userTable is one of the user's tables, with its id column and the column that
// guards its changes. The names are quoted.
type userTable struct {
	engine           *engine.Engine
	sql              dialect.Rows
	name, id, column string
}

// sqlName is what every dialect can quote with no escaping, and keeps whole.
var sqlName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]{0,62}$`)

// openTable checks the names, and then that the database knows them. field is
// what the config calls column.
func (s *Store) openTable(ctx context.Context, table, id, field, column string) (userTable, error) {
	user := s.core().Tables().User
	t := userTable{engine: s.core(), sql: user.SQL()}
	var errs [3]error
	t.name, errs[0] = t.quote("Table", strings.SplitN(table, ".", 2)...)
	t.id, errs[1] = t.quote("IDColumn", id)
	t.column, errs[2] = t.quote(field, column)
	if err := errors.Join(errs[:]...); err != nil {
		return t, err
	}
	if strings.EqualFold(id, column) {
		return t, fmt.Errorf("IDColumn and %s are both %q", field, id)
	}
	if err := user.CheckColumns(ctx, t.name, t.id, t.column); err != nil {
		return t, fmt.Errorf("read %s and %s from %s: %w", t.id, t.column, t.name, err)
	}
	if err := user.CheckEngine(ctx, table); err != nil {
		return t, fmt.Errorf("the table %s: %w", t.name, err)
	}
	return t, nil
}

func (t userTable) quote(field string, parts ...string) (string, error) {
	quoted := make([]string, len(parts))
	for i, part := range parts {
		if !sqlName.MatchString(part) {
			return "", fmt.Errorf("%s %.80q must be 1 to 63 ASCII letters, digits and underscores, and not begin with a digit", field, part)
		}
		quoted[i] = t.sql.Quote(part)
	}
	return strings.Join(quoted, "."), nil
}

// lock reads the guarding column's latest value, and keeps it so until tx ends.
func (t userTable) lock(ctx context.Context, tx *engine.Tx, id, dest any) error {
	var found any
	rows := 0
	err := tx.Query(ctx, func(scan dbconn.Scan) error {
		rows++
		return scan(&found, dest)
	}, t.sql.Placeholders("SELECT "+t.id+", "+t.column+" FROM "+t.name+" WHERE "+t.id+" = ? LIMIT 2"+t.sql.ForUpdate()), id)
	switch {
	case err != nil:
		return fmt.Errorf("store: read %s: %w", t.row(id), err)
	case rows == 0:
		return fmt.Errorf("%w: %s", ErrNoRow, t.row(id))
	case rows > 1:
		return oncemill.Permanent(fmt.Errorf("store: %s is more than one row: IDColumn must be unique, and the id of its type", t.row(id)))
	}
	// MySQL compares text with a number as floats, so "7abc" finds 7, and a long
	// integer finds its neighbours.
	given, givenInteger := spell(id)
	if stored, storedInteger := spell(found); (givenInteger || storedInteger) && given != stored {
		return oncemill.Permanent(fmt.Errorf("store: %s matches %.80q only by conversion: pass an id of the column's type", t.row(id), stored))
	}
	return nil
}

// spell returns an id as text.
func spell(id any) (text string, integer bool) {
	if plain, err := driver.DefaultParameterConverter.ConvertValue(id); err == nil {
		id = plain
	}
	switch id := id.(type) {
	case []byte:
		return string(id), false
	case int64, uint64:
		integer = true
	}
	return fmt.Sprint(id), integer
}

// update changes a row that lock has found to hold current.
func (t userTable) update(ctx context.Context, tx *engine.Tx, id, current any, assignments string, values ...any) error {
	n, err := tx.Exec(ctx, t.sql.Placeholders("UPDATE "+t.name+" SET "+assignments+" WHERE "+t.id+" = ? AND "+t.column+" = ?"),
		append(values, id, current)...)
	switch {
	case err != nil:
		return fmt.Errorf("store: update %s: %w", t.row(id), err)
	case n != 1:
		return fmt.Errorf("store: the update of %s changed %d rows: check its column types, triggers and row policies", t.row(id), n)
	}
	return nil
}

func (t userTable) row(id any) string {
	text, _ := spell(id)
	return fmt.Sprintf("%s %.80q", strings.NewReplacer("`", "", `"`, "").Replace(t.name), text)
}
