package sql

import (
	"context"
	stdsql "database/sql"
	"errors"
	"fmt"

	"github.com/ThreeDotsLabs/watermill/message"
)

var errWritersBusy = errors.New("an open transaction is writing to the topic")

type row struct {
	offset int64
	msg    *message.Message
}

// reader reads a topic's table in the order of its offsets, and misses no row.
//
// Offsets are drawn before the commit, so 6 can be visible while 5 is still to
// come. The reader stops at such a hole, and passes it only when every writer
// that could fill it has ended. Publishers take no part in this.
type reader struct {
	conn  *conn
	table string
	limit int
	// cursor is the last offset returned.
	cursor int64
	// settled is an offset up to which no more rows can appear.
	settled int64
}

// next returns the following rows, or none if there are none yet.
func (r *reader) next(ctx context.Context) ([]row, error) {
	for {
		rows, err := r.fetch(ctx)
		if err != nil || len(rows) == 0 {
			return nil, err
		}
		n := 0
		for n < len(rows) && rows[n].offset <= max(r.cursor, r.settled)+1 {
			r.cursor = rows[n].offset
			n++
		}
		if n > 0 {
			return rows[:n], nil
		}
		// Every offset below a visible row has been drawn, so one wait settles them all.
		newest, err := r.newest(ctx)
		if err != nil {
			return nil, err
		}
		if err := r.conn.dialect.awaitWriters(ctx, r.conn.db, r.table, r.cursor, rows[0].offset); err != nil {
			return nil, err
		}
		r.settled = newest
	}
}

func (r *reader) fetch(ctx context.Context) ([]row, error) {
	d := r.conn.dialect
	result, err := r.conn.db.QueryContext(ctx, d.bind(fmt.Sprintf(
		`SELECT %[1]s, uuid, payload, metadata FROM %[2]s WHERE %[1]s > ? ORDER BY %[1]s LIMIT %[3]d`,
		d.quote("offset"), d.quote(r.table), r.limit)), r.cursor)
	if err != nil {
		return nil, err
	}
	defer result.Close()
	var rows []row
	for result.Next() {
		var (
			offset            int64
			uuid              string
			payload, metadata []byte
		)
		if err := result.Scan(&offset, &uuid, &payload, &metadata); err != nil {
			return nil, err
		}
		rows = append(rows, row{offset, decode(uuid, payload, metadata)})
	}
	return rows, result.Err()
}

// newest returns the table's highest offset, or 0 if it is empty.
func (r *reader) newest(ctx context.Context) (int64, error) {
	d := r.conn.dialect
	var offset stdsql.NullInt64
	err := r.conn.db.QueryRowContext(ctx, fmt.Sprintf(`SELECT MAX(%s) FROM %s`, d.quote("offset"), d.quote(r.table))).Scan(&offset)
	return offset.Int64, err
}
