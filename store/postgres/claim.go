package postgres

import (
	"context"
	"fmt"

	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/database/dialect"
)

const onConflict = " ON CONFLICT (" + dialect.KeyColumns + ") DO NOTHING"

// claimColumns follow the transaction's id in a claim's result. $10 is the token.
var claimColumns = setMark + " || " + fmt.Sprintf(takeLabel, "$10") + ", " + receiptColumns

// Claim gives no receipt for a lone duplicate. The lookup that follows brings one.
func (impl) Claim(ctx context.Context, tx dbconn.Querier, table string, records []dialect.Record, token int64) (claimed dialect.Claimed, err error) {
	var r receipt
	insert := "INSERT INTO " + table + " (" + dialect.RecordColumns + ") "
	if len(records) > 1 {
		err = dbconn.QueryRow(ctx, tx, "WITH claimed AS ("+insert+`
			SELECT *, $10::bigint FROM unnest($1::bytea[], $2::bytea[], $3::bytea[], $4::bigint[],
				$5::bytea[], $6::bytea[], $7::bytea[], $8::bigint[], $9::bytea[])`+onConflict+` RETURNING 1)
			SELECT count(*), COALESCE(pg_current_xact_id_if_assigned()::text, ''), `+claimColumns+` FROM claimed`,
			r.before(byColumn(records, token)), r.after(&claimed.Inserted, &claimed.TxID, new(string))...)
	} else {
		_, args := dialect.RecordValues(records, token)
		err = tx.Query(ctx, func(scan dbconn.Scan) error {
			claimed.Inserted++
			return scan(r.after(&claimed.TxID, new(string))...)
		}, insert+"VALUES ($1,$2,$3,$4,$5,$6,$7,$8,$9,$10)"+onConflict+" RETURNING pg_current_xact_id()::text, "+claimColumns, r.before(args)...)
	}
	claimed.Receipt = r.Receipt
	return claimed, err
}

// byColumn gives an array per column, so that one prepared statement serves
// any number of records.
func byColumn(records []dialect.Record, token int64) []any {
	text := func(field func(*dialect.Record) []byte) [][]byte {
		column := make([][]byte, len(records))
		for i := range records {
			column[i] = field(&records[i])
		}
		return column
	}
	executeTimes, offsets := make([]int64, len(records)), make([]int64, len(records))
	for i := range records {
		executeTimes[i], offsets[i] = records[i].Key.ExecuteTime, records[i].Offset
	}
	return []any{
		text(func(r *dialect.Record) []byte { return []byte(r.Key.Consumer) }),
		text(func(r *dialect.Record) []byte { return []byte(r.Key.BizType) }),
		text(func(r *dialect.Record) []byte { return []byte(r.Key.BizID) }),
		executeTimes,
		text(func(r *dialect.Record) []byte { return []byte(r.MessageID) }),
		text(func(r *dialect.Record) []byte { return []byte(r.Topic) }),
		text(func(r *dialect.Record) []byte { return []byte(r.Partition) }),
		offsets,
		text(func(r *dialect.Record) []byte { return dialect.NotNull(r.Fingerprint) }),
		token,
	}
}
