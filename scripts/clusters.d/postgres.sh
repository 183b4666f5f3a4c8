# shellcheck shell=bash
# A primary with a synchronous streaming standby.
# shellcheck source=scripts/lib/standby.sh
. "$SCRIPTS/lib/standby.sh"

EXTRA_CONFIG="shared_buffers = 128MB
wal_keep_size = 1GB
wal_retrieve_retry_interval = 500ms
$EXTRA_CONFIG"

sql() { svc_ctl --quiet --tuples-only --no-align --set=ON_ERROR_STOP=1 "${@/#/--command=}"; }

start_primary() { svc_start; }

start_standby() { EXTRA_CONFIG+=$'\n'"primary_conninfo = '$(HOST=$(upstream) svc_url)'" svc_start; }

require_standby() {
	local names=''
	[[ $1 == off ]] || names='*'
	sql "ALTER SYSTEM SET synchronous_standby_names = '$names'" 'SELECT pg_reload_conf()' >/dev/null
}

# The commit returns only when the standby has it, and so all earlier ones.
in_sync() {
	[[ $(sql "SELECT COUNT(*) FROM pg_stat_replication WHERE sync_state = 'sync' AND state = 'streaming'") == 1 ]] &&
		sql "SELECT pg_logical_emit_message(true, 'services', '')"
}

take_over() {
	require_standby off
	[[ $(sql "SELECT pg_promote(true, $TIMEOUT)") == t ]] || fail_with_logs "was not promoted"
}
