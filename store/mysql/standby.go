package mysql

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/database/dialect"
)

// A semi-synchronous source waits for a replica before it answers a commit. Others
// can see the commit sooner: at the wait point AFTER_COMMIT, which is MariaDB's
// default, or after the source has restarted. So what was only read needs
// confirming, and what was written usually does not.

// suspectWait is how long a write may take before it needs confirming too. MariaDB
// answers a commit whose wait was killed as if it had succeeded, with no other sign.
const suspectWait = 100 * time.Millisecond

// semiSync is whether the server waited for a replica, at one time.
type semiSync struct {
	on bool
	at time.Time
}

// semiSyncMemory is how long that answer is trusted. No statement can carry the
// question along, since the variable exists only while a plug-in is loaded.
const semiSyncMemory = time.Second

func (*server) Write(ctx context.Context, conn dbconn.Conn, query string, args []any) (int64, dialect.Receipt, error) {
	start := time.Now()
	n, err := conn.Exec(ctx, query, args...)
	return n, dialect.Receipt{Settled: n > 0 && time.Since(start) < suspectWait}, err
}

func (*server) Read(ctx context.Context, q dbconn.Querier, each func(dbconn.Scan) error, query string, args []any) (dialect.Receipt, error) {
	return dialect.Receipt{}, q.Query(ctx, each, query, args...)
}

func (*server) Commit(_ dbconn.Conn, _ dialect.Receipt, commit func() error) (dialect.Receipt, error) {
	start := time.Now()
	err := commit()
	return dialect.Receipt{Settled: time.Since(start) < suspectWait}, err
}

func (s *server) Confirm(ctx context.Context, conn dbconn.Conn, _ dialect.Receipt, meta string) error {
	if on, err := s.waitsForReplica(ctx, conn); err != nil || !on {
		return err
	}
	before, err := readAcks(ctx, conn)
	for err == nil && before.waiting {
		// Nothing less than a changed row reaches the binary log. There are several, so
		// that confirmations can share a flush.
		_, err = conn.Exec(ctx, fmt.Sprintf("INSERT INTO %s (name, value) VALUES ('confirmations_%d', 1) ON DUPLICATE KEY UPDATE value = value + 1",
			meta, rand.IntN(16)))
		if err != nil || before.count == "" {
			return err
		}
		var after acks
		if after, err = readAcks(ctx, conn); after.count != before.count {
			return err
		}
		before = after // no replica has answered, so the wait was killed or has timed out
	}
	return err
}

func (s *server) waitsForReplica(ctx context.Context, q dbconn.Querier) (bool, error) {
	if known := s.semiSync.Load(); known != nil && time.Since(known.at) < semiSyncMemory {
		return known.on, nil
	}
	on, err := anyOn(ctx, q, "'rpl_semi_sync_source_enabled', 'rpl_semi_sync_master_enabled'")
	if err == nil {
		s.semiSync.Store(&semiSync{on, time.Now()})
	}
	return on, err
}

// acks is the state of semi-synchronous replication.
type acks struct {
	// waiting is false once the source has timed out, and goes on without a replica.
	waiting bool
	// count is of the replicas' answers. MySQL has none, and lets no wait be killed.
	count string
}

func readAcks(ctx context.Context, q dbconn.Querier) (a acks, err error) {
	err = q.Query(ctx, func(scan dbconn.Scan) error {
		var name, value string
		err := scan(&name, &value)
		if strings.HasSuffix(name, "_get_ack") {
			a.count = value
		} else {
			a.waiting = a.waiting || value == "ON"
		}
		return err
	}, "SHOW GLOBAL STATUS WHERE Variable_name IN ('Rpl_semi_sync_source_status', 'Rpl_semi_sync_master_status', 'Rpl_semi_sync_master_get_ack')")
	return a, err
}
