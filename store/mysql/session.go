package mysql

import (
	"context"
	"database/sql/driver"
	"fmt"
	"io"
	"net"
	"reflect"
	"strings"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/database/dialect"
)

type server struct {
	// labels holds the label of each driver connection that has one.
	labels *lru.Cache[any, int64]
	// semiSync is the last answer to whether the server waits for a replica.
	semiSync atomic.Pointer[semiSync]
}

// maxLabels bounds how many closed connections are kept from the garbage
// collector. A live one that is forgotten only takes a second label.
const maxLabels = 256

func (impl) NewServer() dialect.Server {
	labels, _ := lru.New[any, int64](maxLabels) // it fails only for a size below 1
	return &server{labels: labels}
}

// Socket reads a private field, because the driver has no other way to end a
// COMMIT or ROLLBACK that gets no answer.
func (*server) Socket(driverConn any) io.Closer {
	conn := reflect.Indirect(reflect.ValueOf(unwrap(driverConn)))
	if conn.Kind() != reflect.Struct {
		return nil
	}
	field := conn.FieldByName("rawConn")
	if !field.CanAddr() || field.Type() != reflect.TypeFor[net.Conn]() {
		return nil
	}
	return *(*net.Conn)(field.Addr().UnsafePointer())
}

// unwrap returns the connection inside wrappers such as otelsql's.
func unwrap(driverConn any) any {
	if wrapper, ok := driverConn.(interface{ Raw() driver.Conn }); ok {
		return unwrap(wrapper.Raw())
	}
	return driverConn
}

func (*server) SaysReadOnly(err error) bool {
	n := errorNumber(err)
	return n == errOptionPrevents || n == errReadOnlyTx || n == errReadOnlyMode
}

func (*server) ReadOnly(ctx context.Context, q dbconn.Querier) (bool, error) {
	return anyOn(ctx, q, "'read_only', 'innodb_read_only', 'transaction_read_only', 'tx_read_only'")
}

// anyOn reports whether one of the variables is on. Unlike a SELECT, SHOW accepts
// names that this kind or version of server lacks.
func anyOn(ctx context.Context, q dbconn.Querier, names string) (on bool, err error) {
	err = q.Query(ctx, func(scan dbconn.Scan) error {
		var name, value string
		err := scan(&name, &value)
		on = on || value != "OFF"
		return err
	}, "SHOW VARIABLES WHERE Variable_name IN ("+names+")")
	return on && err == nil, err
}

func (*server) Running(ctx context.Context, q dbconn.Querier) (ages []time.Duration, visible bool, err error) {
	err = q.Query(ctx, func(scan dbconn.Scan) error {
		var own bool
		var seconds int64
		err := scan(&own, &seconds)
		if visible = visible || own; !own {
			ages = append(ages, time.Duration(seconds)*time.Second)
		}
		return err
	}, "SELECT id = CONNECTION_ID(), time FROM information_schema.processlist WHERE db = DATABASE() AND command <> 'Sleep'")
	if (impl{}).Classify(err) == dialect.Refused {
		return nil, false, nil
	}
	return ages, visible, err
}

// Incarnation takes the server's id and its starting time from UUID_SHORT, the one
// place where MySQL and MariaDB both show them.
func (*server) Incarnation(ctx context.Context, q dbconn.Querier, table string) (incarnation string, err error) {
	name := strings.Trim(table[strings.LastIndex(table, ".")+1:], "`")
	err = dbconn.QueryRow(ctx, q, "SELECT CONCAT_WS('/', UUID_SHORT() >> 24, UNIX_TIMESTAMP(create_time)) FROM information_schema.tables"+
		" WHERE table_schema = DATABASE() AND table_name = '"+name+"'", nil, &incarnation)
	return incarnation, err
}

const labelLock = "'oncemill:session:%d'"

// Label has a connection take a named lock on its first use, and keep it. A
// connection id would not do: behind a proxy, or after a failover, the same
// number is another session.
func (s *server) Label(ctx context.Context, conn dbconn.Conn, tx dbconn.Querier, token int64) (int64, error) {
	var key any
	if err := conn.Raw(func(driverConn any) error { key = driverConn; return nil }); err != nil || !reflect.ValueOf(key).Comparable() {
		return 0, err
	}
	if label, ok := s.labels.Get(key); ok {
		return label, nil
	}
	if _, err := tx.Exec(ctx, fmt.Sprintf("DO GET_LOCK("+labelLock+", 0)", token)); err != nil {
		if (impl{}).Classify(err) != dialect.Refused {
			return 0, err
		}
		token = 0 // Some clusters refuse named locks. Kill then finds nothing.
	}
	s.labels.Add(key, token)
	return token, nil
}

// Kill has the server look the session up, in the statement that ends it.
func (*server) Kill(ctx context.Context, q dbconn.Querier, label int64) (bool, error) {
	_, err := q.Exec(ctx, fmt.Sprintf("KILL COALESCE(IS_USED_LOCK("+labelLock+"), 0)", label))
	if errorNumber(err) == errNoSuchSession {
		return false, nil
	}
	return err == nil, err
}

// IsAnother goes by the label, which only the session's own server knows.
func (*server) IsAnother(ctx context.Context, q dbconn.Querier, label int64, _ dialect.Receipt) (another bool, err error) {
	if label != 0 {
		err = dbconn.QueryRow(ctx, q, fmt.Sprintf("SELECT IS_USED_LOCK("+labelLock+") IS NULL", label), nil, &another)
	}
	return another, err
}
