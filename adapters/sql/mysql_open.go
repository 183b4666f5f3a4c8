package sql

import (
	"context"
	stdsql "database/sql"
	sqldriver "database/sql/driver"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math"
	"net"
	"strconv"
	"strings"

	"github.com/go-sql-driver/mysql"

	"github.com/oncemill/oncemill/internal/database/dsn/mysqldsn"
)

func (m *mySQL) open(cfg config, edits []func(*mysql.Config)) (*stdsql.DB, error) {
	if len(cfg.Hosts) > 1 {
		return nil, errors.New("a mysql URL takes one address")
	}
	native, err := mysqldsn.Parse(cfg.driverURL())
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
	// Interpolated bytes are binary strings, which a JSON column refuses.
	native.InterpolateParams = false
	native.MaxAllowedPacket = 0 // ask the server
	// After a failover a new connection may reach the new primary.
	native.RejectReadOnly = true

	connector, err := mysql.NewConnector(native)
	if err != nil {
		return nil, err
	}
	connector = mySQLConnector{connector, m, int(math.Ceil(cfg.PublishTimeout.Seconds()))}
	return stdsql.OpenDB(mysqldsn.Bounded(connector, native.Timeout)), nil
}

// mySQLConnector sets up and checks each new connection, since after a failover it
// reaches another server than the last one did.
type mySQLConnector struct {
	sqldriver.Connector

	dialect         *mySQL
	lockWaitSeconds int
}

func (c mySQLConnector) Connect(ctx context.Context) (sqldriver.Conn, error) {
	conn, err := c.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	if err := c.setUp(ctx, conn); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn, nil
}

// mySQLSession is the part of the driver's connection that setUp uses.
type mySQLSession interface {
	sqldriver.ExecerContext
	sqldriver.QueryerContext
}

func (c mySQLConnector) setUp(ctx context.Context, conn sqldriver.Conn) error {
	session, ok := conn.(mySQLSession)
	if !ok {
		return fmt.Errorf("a %T cannot run statements", conn)
	}
	// Whatever the server's defaults: a statement that returns has committed, nothing
	// is cut to fit, nothing stale is read, and no wait outlasts its caller by long.
	// MariaDB skips the comment, and has no cache of statistics.
	for _, statement := range []string{
		fmt.Sprintf(`SET NAMES utf8mb4, autocommit = 1, sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION',
			sql_select_limit = 18446744073709551615, sql_safe_updates = 0, lock_wait_timeout = %[1]d, innodb_lock_wait_timeout = %[1]d
			/*!80003 , information_schema_stats_expiry = 0 */`, c.lockWaitSeconds),
		// Each statement commits alone, so it reads the latest rows at this level too.
		// At READ COMMITTED a server with binlog_format=STATEMENT refuses every write.
		`SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ`,
	} {
		if _, err := session.ExecContext(ctx, statement, nil); err != nil {
			return err
		}
	}
	variables, err := readVariables(ctx, session)
	if err != nil {
		return err
	}
	if err := checkVariables(variables); err != nil {
		return err
	}
	packet, err := strconv.ParseInt(variables["max_allowed_packet"], 10, 64)
	if err != nil {
		return fmt.Errorf("read max_allowed_packet: %w", err)
	}
	c.dialect.packet.Store(packet)
	c.dialect.mariaDB.Store(strings.Contains(variables["version"], "MariaDB"))
	return nil
}

// readVariables uses SHOW, which leaves out a name that the server does not have.
func readVariables(ctx context.Context, session mySQLSession) (map[string]string, error) {
	rows, err := session.QueryContext(ctx, `SHOW VARIABLES WHERE variable_name IN ('version', 'max_allowed_packet', 'read_only',
		'transaction_read_only', 'tx_read_only', 'wsrep_on', 'group_replication_single_primary_mode')`, nil)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	variables := map[string]string{}
	for pair := make([]sqldriver.Value, 2); ; {
		if err := rows.Next(pair); errors.Is(err, io.EOF) {
			return variables, nil
		} else if err != nil {
			return nil, err
		}
		variables[fmt.Sprintf("%s", pair[0])] = fmt.Sprintf("%s", pair[1])
	}
}

func checkVariables(variables map[string]string) error {
	// An administrator can write to a read_only replica, and the primary never gets those rows.
	for _, name := range []string{"read_only", "transaction_read_only", "tx_read_only"} {
		if value := variables[name]; value != "" && value != "OFF" {
			return fmt.Errorf("the broker needs the primary, and on this server %s is %s", name, value)
		}
	}
	for name, unsafe := range map[string]string{"wsrep_on": "ON", "group_replication_single_primary_mode": "OFF"} {
		if variables[name] == unsafe {
			return fmt.Errorf("%w: %s is %s, and a subscriber cannot see a write that is under way on another node: use a single primary",
				errUnsuitable, name, unsafe)
		}
	}
	return nil
}

func (*mySQL) inspect(ctx context.Context, db *stdsql.DB) (foldsCase bool, err error) {
	var database stdsql.NullString
	if err = db.QueryRowContext(ctx, `SELECT @@lower_case_table_names <> 0, DATABASE()`).Scan(&foldsCase, &database); err == nil && !database.Valid {
		err = fmt.Errorf("%w: the URL names no database, as in mysql://host/shop", errUnsuitable)
	}
	return foldsCase, err
}

func (*mySQL) checkTables(ctx context.Context, db *stdsql.DB, table string) error {
	const query = "SELECT CONCAT(table_name, ' is a ', engine, ' table, which a crash can damage: run ALTER TABLE ', table_name, ' ENGINE=InnoDB') " +
		"FROM information_schema.tables WHERE table_schema = DATABASE() AND engine <> 'InnoDB' AND table_name "
	if table == "" {
		return firstFault(ctx, db, query+"REGEXP '"+ourTables+"' LIMIT 1")
	}
	return firstFault(ctx, db, query+"= ?", table)
}

// tryOwnRight leaves the topic's table alone, as the right covers a whole database.
func (m *mySQL) tryOwnRight(ctx context.Context, db *stdsql.DB, _ string) (string, error) {
	err := m.runBriefly(ctx, db, "LOCK TABLES oncemill_group_member READ")
	if mysqlCode(err) == errLockWaitTimeout {
		err = nil
	}
	return "LOCK TABLES on the database", err
}
