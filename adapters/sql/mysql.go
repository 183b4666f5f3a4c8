package sql

import (
	"context"
	stdsql "database/sql"
	sqldriver "database/sql/driver"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strings"

	wmsql "github.com/ThreeDotsLabs/watermill-sql/v3/pkg/sql"
	"github.com/go-sql-driver/mysql"

	"github.com/oncemill/oncemill/internal/dsn"
)

type mySQL struct{}

func openMySQL(cfg config, edits []func(*mysql.Config)) (*stdsql.DB, error) {
	if len(cfg.Hosts) > 1 {
		return nil, errors.New("a mysql URL takes one address")
	}
	native, err := dsn.MySQL(cfg.driverURL())
	if err != nil {
		return nil, err
	}
	native.Passwd = cfg.Password
	native.Logger = slog.NewLogLogger(cfg.Logger.Handler(), slog.LevelDebug)
	if cfg.Options["timeout"] == "" {
		native.Timeout = cfg.ConnectTimeout
	}
	if cfg.TLS != nil {
		host, _, _ := net.SplitHostPort(native.Addr)
		native.TLS, native.AllowFallbackToPlaintext = cfg.tlsFor(host), false
	}
	for _, edit := range edits {
		edit(native)
	}

	// Whatever the server's defaults: a statement that returns has committed,
	// nothing is cut to fit, and nothing uncommitted or stale is read.
	if native.Params == nil {
		native.Params = map[string]string{}
	}
	native.Params["autocommit"] = "1"
	native.Params["sql_mode"] = "'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION'"
	native.Params["transaction_isolation"] = "'READ-COMMITTED'"
	native.Params["information_schema_stats_expiry"] = "0"
	// Interpolated bytes are binary strings, which a JSON column refuses.
	native.InterpolateParams = false
	native.MaxAllowedPacket = 0 // ask the server

	connector, err := mysql.NewConnector(native)
	if err != nil {
		return nil, err
	}
	return stdsql.OpenDB(connector), nil
}

func (mySQL) inspect(ctx context.Context, db *stdsql.DB) (serverInfo, error) {
	var info serverInfo
	var packet int
	err := db.QueryRowContext(ctx, `SELECT @@lower_case_table_names <> 0, @@max_allowed_packet`).Scan(&info.foldsCase, &packet)
	// The rest of a packet is the protocol's: types and lengths.
	info.maxStatementBytes = packet - min(packet/2, 64<<10)
	return info, err
}

func (mySQL) quote(name string) string { return "`" + name + "`" }

func (m mySQL) schema(table string) wmsql.SchemaAdapter {
	return wmsql.DefaultMySQLSchema{
		GenerateMessagesTableName: func(string) string { return m.quote(table) },
		GeneratePayloadType:       func(string) string { return "LONGBLOB" },
	}
}

func (mySQL) bind(query string) string { return query }

func (mySQL) statements() *groupStatements {
	return &groupStatements{
		addSlots: `INSERT INTO oncemill_group_slot (topic, group_name, slot) VALUES %s ON DUPLICATE KEY UPDATE slot = slot`,
		heartbeat: `
			INSERT INTO oncemill_group_member (topic, group_name, member_id, expires_at)
			VALUES (?, ?, ?, UTC_TIMESTAMP(6) + INTERVAL ? MICROSECOND) AS fresh
			ON DUPLICATE KEY UPDATE expires_at = fresh.expires_at`,
		now: `UTC_TIMESTAMP(6)`,
	}
}

func (m mySQL) create(ctx context.Context, db *stdsql.DB, table string) error {
	queries := []string{
		`CREATE TABLE IF NOT EXISTS oncemill_group_slot (
			topic        VARBINARY(255) NOT NULL,
			group_name   VARBINARY(255) NOT NULL,
			slot         SMALLINT       NOT NULL,
			offset_acked BIGINT         NOT NULL DEFAULT 0,
			member_id    VARBINARY(64)  NOT NULL DEFAULT '',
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

func (mySQL) lastDrawn(ctx context.Context, db *stdsql.DB, table string) (offset int64, err error) {
	err = db.QueryRowContext(ctx, `SELECT COALESCE(auto_increment, 1) - 1 FROM information_schema.tables
		WHERE table_schema = DATABASE() AND table_name = ?`, table).Scan(&offset)
	return offset, err
}

// awaitWriters locks the table for an instant, since MySQL shows its lock holders
// only to privileged users. That pauses publishers, so it is the last resort.
func (m mySQL) awaitWriters(ctx context.Context, db *stdsql.DB, table string, after, before int64) error {
	// Nearly always the missing row is there, uncommitted or just committed.
	var found int
	err := db.QueryRowContext(ctx,
		fmt.Sprintf("SELECT COUNT(*) FROM %s WHERE `offset` BETWEEN ? AND ? FOR SHARE NOWAIT", m.quote(table)),
		after+1, before-1).Scan(&found)
	if found > 0 || mysqlCode(err) == errLockNowait {
		return errWritersBusy
	}
	if err != nil {
		return err
	}

	conn, err := db.Conn(ctx)
	if err != nil {
		return err
	}
	// Discarding the connection unlocks the table, and keeps its timeout out of the pool.
	defer conn.Raw(func(any) error { return sqldriver.ErrBadConn }) //nolint:errcheck // It returns our own error.
	if _, err := conn.ExecContext(ctx, "SET SESSION lock_wait_timeout = 1, SESSION wait_timeout = 5"); err != nil {
		return err
	}
	// A WRITE lock goes ahead of new writers, but also waits for readers. A READ
	// lock waits for writers alone, but a stream of them can starve it.
	for _, mode := range [...]string{" WRITE", " READ"} {
		if _, err := conn.ExecContext(ctx, "LOCK TABLES "+m.quote(table)+mode); mysqlCode(err) != errLockWaitTimeout {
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

func (mySQL) classify(err error) errorKind {
	switch mysqlCode(err) {
	case 1146:
		return kindNoTable
	case 1366, 1406, 3140, 3141, 3157: // wrong encoding, too long, or not JSON, for the column
		return kindBadMessage
	case 1044, 1045, 1046, 1049, 1054, 1064, 1142, 1193, 1231: // access, database, variable
		return kindBadConfig
	}
	return kindOutage
}
