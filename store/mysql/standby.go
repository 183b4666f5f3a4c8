package mysql

import (
	"context"
	"time"

	"github.com/oncemill/oncemill/internal/dbconn"
	"github.com/oncemill/oncemill/internal/dialect"
)

// A semi-synchronous source waits for a replica before it answers a commit. Others
// can see the commit sooner: at the wait point AFTER_COMMIT, which is MariaDB's
// default, or after the source has restarted. So what was only read needs
// confirming, and what was written does not.

// semiSync is whether the server waited for a replica, at one time.
type semiSync struct {
	on bool
	at time.Time
}

// semiSyncMemory is how long that answer is trusted. No statement can carry the
// question along, since the variable exists only while a plug-in is loaded.
const semiSyncMemory = time.Second

func (*server) Write(ctx context.Context, conn dbconn.Conn, query string, args []any) (int64, dialect.Receipt, error) {
	query, args = impl{}.Bind(query, args)
	n, err := conn.Exec(ctx, query, args...)
	return n, dialect.Receipt{Settled: n > 0}, err
}

func (*server) Read(ctx context.Context, conn dbconn.Conn, each func(dbconn.Scan) error, query string, args []any) (dialect.Receipt, error) {
	query, args = impl{}.Bind(query, args)
	return dialect.Receipt{}, conn.Query(ctx, each, query, args...)
}

func (*server) Commit(_ dbconn.Conn, _ dialect.Receipt, commit func() error) (dialect.Receipt, error) {
	return dialect.Receipt{Settled: true}, commit()
}

// Confirm changes a row, because nothing less reaches the binary log.
func (s *server) Confirm(ctx context.Context, conn dbconn.Conn, _ dialect.Receipt, meta string) error {
	known := s.semiSync.Load()
	if known == nil || time.Since(known.at) > semiSyncMemory {
		on, err := anyOn(ctx, conn, "'rpl_semi_sync_source_enabled', 'rpl_semi_sync_master_enabled'")
		if err != nil {
			return err
		}
		known = &semiSync{on, time.Now()}
		s.semiSync.Store(known)
	}
	if !known.on {
		return nil
	}
	_, err := conn.Exec(ctx, "INSERT INTO "+meta+" (name, value) VALUES ('confirmations', 1) ON DUPLICATE KEY UPDATE value = value + 1")
	return err
}
