package mysql

import (
	"context"
	"database/sql"
	"errors"

	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/database/dialect"
)

func (impl) CheckSession(ctx context.Context, q dbconn.Querier) error {
	var autocommit bool
	var database sql.NullString
	if err := dbconn.QueryRow(ctx, q, "SELECT @@autocommit, DATABASE()", nil, &autocommit, &database); err != nil {
		return err
	}
	if !database.Valid {
		return errors.New("the connection names no database: add one to its URL or DSN")
	}
	if !autocommit {
		return errors.New("connections start with autocommit off: add autocommit=1 to the URL or DSN")
	}
	return nil
}

// schemaLock is hashed because lock names are server-wide and at most 64 characters.
const schemaLock = "CONCAT('oncemill.', HEX(CRC32(DATABASE())))"

func (impl) LockSchema(ctx context.Context, tx dbconn.Querier) error {
	var got sql.NullBool
	if err := dbconn.QueryRow(ctx, tx, "SELECT GET_LOCK("+schemaLock+", 3600)", nil, &got); err != nil {
		return err
	}
	if !got.Bool {
		return errors.New("another process has held the migration lock for an hour")
	}
	return nil
}

func (impl) UnlockSchema(ctx context.Context, conn dbconn.Querier) error {
	_, err := conn.Exec(ctx, "DO RELEASE_LOCK("+schemaLock+")")
	return err
}

func (impl) Describe(ctx context.Context, q dbconn.Querier, table string) (dialect.Table, error) {
	// Even utf8mb4_bin ignores trailing spaces, and BINARY pads with NUL.
	return dialect.Catalog{
		Columns: `
			SELECT LOWER(column_name), CONCAT_WS(' ', column_type, collation_name),
			       data_type = 'varbinary' OR data_type LIKE '%blob', data_type = 'bigint',
			       COALESCE(character_octet_length, 0), is_nullable = 'YES'
			FROM information_schema.columns
			WHERE table_schema = DATABASE() AND table_name = ?`,
		UniqueKeys: `
			SELECT index_name, IF(sub_part IS NULL, COALESCE(LOWER(column_name), ''), '')
			FROM information_schema.statistics
			WHERE table_schema = DATABASE() AND table_name = ? AND non_unique = 0`,
		Volatile: `
			SELECT CONCAT('its engine, ', engine, ', has no transactions: run ALTER TABLE ', table_name, ' ENGINE=InnoDB')
			FROM information_schema.tables JOIN information_schema.engines USING (engine)
			WHERE table_schema = DATABASE() AND table_name = ? AND transactions <> 'YES'`,
	}.Describe(ctx, q, dialect.Unqualified(table))
}
