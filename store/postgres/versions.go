package postgres

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/database/dialect"
)

// Writers reads the table's locks. A writer takes one before it draws an id, and
// keeps it until its commit is visible. PREPARE TRANSACTION may rename the holder.
func (d impl) Writers(ctx context.Context, q dbconn.Querier, table string) (names []string, now int64, err error) {
	query, args := d.Bind(`
		SELECT `+fmt.Sprintf(d.Syntax().ToMillis, d.Syntax().Now)+`,
		       COALESCE(string_agg(COALESCE(pid || '/' || virtualtransaction, '`+dialect.AnyWriter+`'), ' '), '')
		FROM pg_locks WHERE relation = ?::text::regclass AND mode = 'RowExclusiveLock'`, []any{table})
	var list string
	err = dbconn.QueryRow(ctx, q, query, args, &now, &list)
	return strings.Fields(list), now, err
}

// Keepers needs no special right, though without pg_read_all_stats it cannot
// see the age of another user's session.
func (d impl) Keepers(ctx context.Context, q dbconn.Querier, table string) (keepers []dialect.Keeper, err error) {
	query, args := d.Bind(`
		SELECT who, remedy, COALESCE(extract(epoch FROM statement_timestamp() - since), 0)::bigint, behind::bigint,
		       (SELECT sum(pg_stat_get_dead_tuples(rel))::bigint FROM (SELECT own AS rel UNION SELECT relid FROM pg_partition_tree(own)) parts)
		FROM (SELECT ?::text::regclass AS own) own, (
			SELECT format('session %s (user %s, application %L)', pid, usename, application_name),
			       CASE WHEN datname IS NULL THEN 'end the long query on that replica, or turn its hot_standby_feedback off'
			            ELSE format('end its transaction, or run SELECT pg_terminate_backend(%s)', pid) END,
			       xact_start, greatest(age(backend_xmin), age(backend_xid))
			FROM pg_stat_activity
			WHERE (datname = current_database() OR datname IS NULL) AND pid <> pg_backend_pid()
			  AND pid NOT IN (SELECT pid FROM pg_stat_progress_vacuum)
			UNION ALL
			SELECT format('prepared transaction %L', gid), format('run COMMIT PREPARED or ROLLBACK PREPARED %L', gid), prepared, age(transaction)
			FROM pg_prepared_xacts
			UNION ALL
			SELECT format('replication slot %s', slot_name), 'end the long query on its replica, or drop the slot if it is unused', NULL, age(xmin)
			FROM pg_replication_slots
		) keepers (who, remedy, since, behind)
		WHERE behind > 0 ORDER BY behind DESC, since`, []any{table})
	err = q.Query(ctx, func(scan dbconn.Scan) error {
		var k dialect.Keeper
		var seconds int64
		err := scan(&k.Who, &k.Remedy, &seconds, &k.Behind, &k.Dead)
		k.Age = time.Duration(seconds) * time.Second
		keepers = append(keepers, k)
		return err
	}, query, args...)
	return keepers, err
}
