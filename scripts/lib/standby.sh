# shellcheck shell=bash disable=SC2034,SC2153
# A database cluster: a primary, and a standby that must confirm each commit. Clients connect to
# a front, which stands for a DNS name or a load balancer: a promotion leads new connections
# to the new primary, and leaves the open ones where they are.
#
# The database's file in clusters.d/ defines these, which run on a node:
#
#   start_primary, start_standby   the second copies the primary if it has no data
#   require_standby on|off         on the primary
#   in_sync                        on the primary: the standby has all commits, and confirms new ones
#   take_over                      on the standby: apply all that has arrived, and accept writes
NODES=(1 2)
PEER_PORTS=("$PORT")
FRONT=127.0.2.10

primary() { cat "$CLUSTER_DIR/primary" 2>/dev/null || echo 1; }

standby() { echo $((3 - $(primary))); }

# The way from the standby to the primary.
upstream() { link_host "$(standby)" "$(primary)"; }

node_start() {
	if [[ $NODE == "$(primary)" ]]; then start_primary; else start_standby; fi
}

# A former primary may have commits that the new one lacks, so it starts from a new copy.
drop_if_deposed() {
	[[ -e $DIR/deposed ]] || return 0
	stop_all KILL
	rm -rf "$DIR/data" "$DIR/deposed"
}

# Only the listener is ended. Its children carry the open connections, and end with them.
point_front() {
	local id
	id=$(cat "$DIR/$FRONT:$PORT.proc" 2>/dev/null) || true
	if alive "$id"; then kill -KILL "${id%% *}" && await_exit 60 "$id"; fi
	rm -f "$DIR/spawned"
	forward "$FRONT:$PORT" "$(host_of "$(primary)"):$PORT"
	HOST=$FRONT await "the front" port_open "$PORT"
}

start_nodes() {
	on "$(primary)" node_up
	on "$(standby)" drop_if_deposed
	on "$(standby)" node_up
	on "$(primary)" require_standby on
	within front all_running || within front point_front
}

cluster_whole() { on "$(primary)" in_sync; }

cluster_leader() { on "$(primary)" present && primary; }

# The new primary commits alone until `up` gives it a standby, as it does under Patroni.
ctl_promote() {
	local old new
	old=$(primary) new=$(standby)
	on "$new" present || die "$NAME: the standby, node $new, is away"
	# What a stalled link still holds never arrives.
	links_of "$old" stop_all KILL
	on "$new" take_over
	touch "$CLUSTER_DIR/node$old/deposed"
	echo "$new" >"$CLUSTER_DIR/primary"
	within front point_front
}

ctl_stall() { links_of "$(standby)" signal_all STOP; }

ctl_async() { on "$(primary)" require_standby off; }

ctl_sql() { on "$(primary)" svc_ctl "$@"; }

cmd_env() { HOST=$FRONT print_env; }
