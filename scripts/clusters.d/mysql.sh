# shellcheck shell=bash
# A source with a semi-synchronous replica, which it never stops waiting for.
# shellcheck source=scripts/lib/standby.sh
. "$SCRIPTS/lib/standby.sh"

EXTRA_CONFIG="innodb-buffer-pool-size = 256M
innodb-redo-log-capacity = 64M
gtid-mode = ON
enforce-gtid-consistency = ON
log-replica-updates = OFF
relay-log = relay
plugin-load-add = semisync_source.so;semisync_replica.so;mysql_clone.so
rpl-semi-sync-source-timeout = 86400000
rpl-semi-sync-replica-enabled = ON
$EXTRA_CONFIG"

sql() { svc_ctl --batch --skip-column-names --execute="$1"; }

start_primary() { EXTRA_CONFIG+=$'\n'"server-id = $NODE" svc_start; }

start_standby() {
	if [[ ! -d $DIR/data ]]; then
		rm -rf "$DIR/data.new"
		on "$(primary)" sql "CLONE LOCAL DATA DIRECTORY = '$DIR/data.new'"
		mv "$DIR/data.new" "$DIR/data"
	fi
	EXTRA_CONFIG+=$'\n'"server-id = $NODE
super-read-only = ON
skip-replica-start = ON" svc_start
	await "the replica" ready_or_ended
	sql "CHANGE REPLICATION SOURCE TO SOURCE_HOST = '$(upstream)', SOURCE_PORT = $PORT, SOURCE_AUTO_POSITION = 1,
		SOURCE_CONNECT_RETRY = 1, SOURCE_RETRY_COUNT = 86400, GET_SOURCE_PUBLIC_KEY = 1;
		START REPLICA USER = 'oncemill' PASSWORD = 'oncemill'"
}

require_standby() { sql "SET GLOBAL rpl_semi_sync_source_enabled = $1"; }

in_sync() {
	[[ $(sql "SHOW GLOBAL STATUS LIKE 'Rpl_semi_sync_source_clients'") == *$'\t'1 ]] &&
		[[ $(on "$(standby)" sql "SELECT WAIT_FOR_EXECUTED_GTID_SET('$(sql "SELECT REPLACE(@@gtid_executed, '\n', '')")', 10)") == 0 ]]
}

# A transaction that has arrived is in the relay log, and must be applied before anyone writes.
take_over() {
	sql 'STOP REPLICA IO_THREAD'
	[[ $(sql "SELECT WAIT_FOR_EXECUTED_GTID_SET(RECEIVED_TRANSACTION_SET, $TIMEOUT) FROM performance_schema.replication_connection_status") == 0 ]] ||
		fail_with_logs "did not apply its relay log"
	sql 'STOP REPLICA; RESET REPLICA ALL; SET GLOBAL read_only = OFF'
}
