package sql

import (
	"context"
	stdsql "database/sql"
	sqldriver "database/sql/driver"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	wmsql "github.com/ThreeDotsLabs/watermill-sql/v3/pkg/sql"
	"github.com/go-sql-driver/mysql"
)

// mySQL is MySQL or MariaDB. Its fields are what the newest connection found.
type mySQL struct {
	mariaDB atomic.Bool
	packet  atomic.Int64
}

func (*mySQL) quote(name string) string { return "`" + name + "`" }

func (m *mySQL) schema(table string) wmsql.SchemaAdapter {
	return wmsql.DefaultMySQLSchema{
		GenerateMessagesTableName: func(string) string { return m.quote(table) },
		GeneratePayloadType:       func(string) string { return "LONGBLOB" },
	}
}

func (*mySQL) bind(query string) string { return query }

func (*mySQL) statements() *statements {
	const createdAt = `CAST(UNIX_TIMESTAMP(created_at) * 1000000 AS SIGNED)`
	return &statements{
		addSlots: `INSERT INTO oncemill_group_slot (topic, group_name, slot, offset_acked, last_read) VALUES %s ON DUPLICATE KEY UPDATE slot = slot`,
		heartbeat: `
			INSERT INTO oncemill_group_member (topic, group_name, member_id, expires_at)
			VALUES (?, ?, ?, UTC_TIMESTAMP(6) + INTERVAL ? MICROSECOND)
			ON DUPLICATE KEY UPDATE expires_at = UTC_TIMESTAMP(6) + INTERVAL ? MICROSECOND`,
		now: `UTC_TIMESTAMP(6)`,
		// DISTINCT keeps the optimizer from merging the subquery, so that takes its locks first.
		extendLeases: `UPDATE (SELECT DISTINCT topic, group_name, member_id FROM oncemill_group_member FORCE INDEX (PRIMARY) WHERE %s FOR UPDATE NOWAIT) free
			STRAIGHT_JOIN oncemill_group_member m FORCE INDEX (PRIMARY) USING (topic, group_name, member_id)
			SET m.expires_at = UTC_TIMESTAMP(6) + INTERVAL ? MICROSECOND`,
		// MySQL does not notice that a waiting client has gone. MariaDB does, within a second.
		selectBriefly: `SELECT /*+ MAX_EXECUTION_TIME(500) */`,
		createdAt:     createdAt,
		instant:       createdAt,
		precision:     time.Second,
		limit:         `LIMIT %d`,
		stockUnacked:  "m.`offset` > COALESCE(g.offset_acked, 0)",
	}
}

func (m *mySQL) create(ctx context.Context, db *stdsql.DB, table string) error {
	queries := []string{
		`CREATE TABLE IF NOT EXISTS oncemill_group_slot (
			topic        VARBINARY(255) NOT NULL,
			group_name   VARBINARY(255) NOT NULL,
			slot         SMALLINT       NOT NULL,
			offset_acked BIGINT         NOT NULL DEFAULT 0,
			member_id    VARBINARY(64)  NOT NULL DEFAULT '',
			` + markColumn + `,
			PRIMARY KEY (topic, group_name, slot)
		)`,
		`CREATE TABLE IF NOT EXISTS oncemill_group_member (
			topic      VARBINARY(255) NOT NULL,
			group_name VARBINARY(255) NOT NULL,
			member_id  VARBINARY(64)  NOT NULL,
			expires_at DATETIME(6)    NOT NULL,
			PRIMARY KEY (topic, group_name, member_id)
		)`,
	}
	for _, q := range m.schema(table).SchemaInitializingQueries("") {
		queries = append(queries, q.Query)
	}
	for _, query := range queries {
		if _, err := db.ExecContext(ctx, strings.TrimSuffix(query, ";")+" ENGINE = InnoDB, CHARACTER SET = utf8mb4"); err != nil {
			return err
		}
	}
	return nil
}

// runBriefly uses a connection once. Discarding it unlocks any table, and keeps its
// timeouts out of the pool. wait_timeout does the same if this process freezes.
func (*mySQL) runBriefly(ctx context.Context, db *stdsql.DB, query string) error {
	conn, err := db.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Raw(func(any) error { return sqldriver.ErrBadConn }) //nolint:errcheck // It returns our own error.
	if _, err := conn.ExecContext(ctx, "SET SESSION lock_wait_timeout = 1, SESSION wait_timeout = 5"); err != nil {
		return err
	}
	_, err = conn.ExecContext(ctx, query)
	return err
}

func (m *mySQL) maxStatementBytes() int {
	// The rest of a packet is the protocol's: types and lengths.
	packet := int(m.packet.Load())
	return packet - min(packet/2, 64<<10)
}

func (*mySQL) insert(ctx context.Context, db *stdsql.DB, q wmsql.Query) error {
	_, err := db.ExecContext(ctx, q.Query, q.Args...)
	return err
}

// mendCounter has nothing to do: InnoDB keeps AUTO_INCREMENT above the table's rows.
func (*mySQL) mendCounter(context.Context, *stdsql.DB, string) (bool, error) { return false, nil }

func (*mySQL) counterOf(string) string { return "NULL" }

func (*mySQL) lastDrawn(ctx context.Context, db *stdsql.DB, table string) (offset int64, err error) {
	err = db.QueryRowContext(ctx, `SELECT COALESCE(auto_increment, 1) - 1 FROM information_schema.tables
		WHERE table_schema = DATABASE() AND table_name = ?`, table).Scan(&offset)
	return offset, err
}

// awaitWriters locks the table for an instant, since MySQL shows its lock holders
// only to privileged users. That pauses publishers, so it is the last resort.
func (m *mySQL) awaitWriters(ctx context.Context, db *stdsql.DB, table string, after, before int64) error {
	// Nearly always the missing row is there, uncommitted or just committed.
	share := "FOR SHARE"
	if m.mariaDB.Load() {
		share = "LOCK IN SHARE MODE"
	}
	var found int
	err := db.QueryRowContext(ctx,
		fmt.Sprintf("SELECT COUNT(*) FROM %s WHERE `offset` BETWEEN ? AND ? %s NOWAIT", m.quote(table), share),
		after+1, before-1).Scan(&found)
	if found > 0 || mysqlCode(err) == errLockNowait || mysqlCode(err) == errLockWaitTimeout {
		return errWritersBusy
	}
	if err != nil {
		return err
	}

	// A WRITE lock goes ahead of new writers, but also waits for readers. A READ
	// lock waits for writers alone, but a stream of them can starve it.
	for _, mode := range [...]string{" WRITE", " READ"} {
		if err := m.runBriefly(ctx, db, "LOCK TABLES "+m.quote(table)+mode); mysqlCode(err) != errLockWaitTimeout {
			return err
		}
	}
	return errWritersBusy
}

const (
	errLockWaitTimeout = 1205
	errLockNowait      = 3572
)

func mysqlCode(err error) uint16 {
	if refusal, ok := errors.AsType[*mysql.MySQLError](err); ok {
		return refusal.Number
	}
	return 0
}

func (*mySQL) classify(err error) errorKind {
	switch mysqlCode(err) {
	case 1146:
		return kindNoTable
	case 1054:
		return kindNoColumn
	case 1366, 1406, 3140, 3141, 3157, 4025: // wrong encoding, too long, or not JSON, for the column
		return kindBadMessage
	case 1044, 1142, 1143:
		return kindDenied
	case 1045, 1046, 1049, 1064, 1193, 1231: // password, database, variable
		return kindBadConfig
	}
	return kindOutage
}
