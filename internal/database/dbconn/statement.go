package dbconn

import (
	"context"
	"database/sql/driver"
	"reflect"
	"slices"
	"time"
)

// Statement is a write whose caller does not need to wait for its result.
type Statement struct {
	Query string
	Args  []any
	// Check is given the result, and returns the error that the caller would have made of it.
	Check func(rows int64, err error) error
}

// Queuer takes statements, and runs them in order before its transaction commits.
type Queuer interface {
	Queue(ctx context.Context, s Statement) error
}

// AtOnce returns a queuer that runs each statement as it comes.
func AtOnce(x Execer) Queuer { return atOnce{x} }

type atOnce struct{ x Execer }

func (a atOnce) Queue(ctx context.Context, s Statement) error {
	return s.Check(a.x.Exec(ctx, s.Query, s.Args...))
}

// Limited gives [StatementLimit] to statements that no watched pool follows.
func Limited(x Execer) Execer { return limited{x} }

type limited struct{ x Execer }

func (l limited) Exec(ctx context.Context, query string, args ...any) (int64, error) {
	if _, hasOwn := ctx.Deadline(); hasOwn {
		return l.x.Exec(ctx, query, args...)
	}
	ctx, cancel := context.WithTimeout(ctx, StatementLimit)
	defer cancel()
	return l.x.Exec(ctx, query, args...)
}

// Snapshot returns s with arguments that its caller can no longer change, and about
// how many bytes it has. It reports false if an argument cannot be copied.
func (s Statement) Snapshot() (_ Statement, bytes int, ok bool) {
	args, bytes := slices.Clone(s.Args), len(s.Query)
	for i, arg := range args {
		if args[i], ok = snapshot(arg); !ok {
			return s, 0, false
		}
		bytes += sizeOf(args[i])
	}
	s.Args = args
	return s, bytes, true
}

// snapshot keeps an argument's type where it can, because drivers encode by type: pgx
// takes a time.Duration for an interval, and MySQL's a json.RawMessage for text.
func snapshot(arg any) (any, bool) {
	v := reflect.ValueOf(arg)
	switch kind := v.Kind(); {
	case arg == nil, isValue(v.Type()), (kind == reflect.Pointer || kind == reflect.Slice) && v.IsNil():
		return arg, true
	case kind == reflect.Pointer && isValue(v.Type().Elem()):
		pointer := reflect.New(v.Type().Elem())
		pointer.Elem().Set(v.Elem())
		return pointer.Interface(), true
	case kind == reflect.Slice && isValue(v.Type().Elem()):
		return reflect.AppendSlice(reflect.MakeSlice(v.Type(), 0, v.Len()), v).Interface(), true
	}
	if valuer, ok := arg.(driver.Valuer); ok { // such as a decimal
		if value, err := valuer.Value(); err == nil && driver.IsValue(value) {
			return snapshot(value)
		}
	}
	return nil, false
}

// isValue reports whether a copy of a t shares nothing with it that can change.
func isValue(t reflect.Type) bool {
	switch kind := t.Kind(); {
	case kind == reflect.Array:
		return isValue(t.Elem())
	case kind == reflect.Struct && t != reflect.TypeFor[time.Time]():
		for field := range t.Fields() {
			if !isValue(field.Type) {
				return false
			}
		}
		return true
	default:
		return kind <= reflect.Complex128 || kind == reflect.String || kind == reflect.Struct
	}
}

// sizeOf allows any single value about the length of a time in text.
func sizeOf(arg any) int {
	const room = 32
	switch v := reflect.Indirect(reflect.ValueOf(arg)); v.Kind() {
	case reflect.String, reflect.Slice, reflect.Array:
		return room + v.Len()
	case reflect.Struct: // such as a sql.NullString
		size := room
		for i := range v.NumField() {
			if field := v.Field(i); field.Kind() == reflect.String {
				size += field.Len()
			}
		}
		return size
	default:
		return room
	}
}
