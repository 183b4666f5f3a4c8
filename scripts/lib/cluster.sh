# shellcheck shell=bash disable=SC2030,SC2031,SC2034,SC2153 # Each node's variables are meant to stay in its subshell.
# Runs several nodes of one server. Node N listens on 127.0.2.N, on the single server's ports.
#
# A file in clusters.d/ is sourced after its server's file and this one. It defines:
#
#   NODES            their numbers
#   PEER_PORTS       the ports on which the nodes reach each other through links
#   node_start       starts the node NODE, which has a DIR and a HOST of its own
#   node_ready       optional: svc_ready by default
#   cluster_whole    succeeds when every node is in sync
#   cluster_leader   prints the node that leads the given topic, or fails
#   svc_url
#
# It may replace start_nodes and cut_off, and add commands as ctl_NAME.
TOOLS=$SERVICES_HOME/programs/cluster-tools
CLUSTER_DIR=$DIR
NODES=(1 2 3)
PEER_PORTS=()

host_of() { echo "127.0.2.$1"; }

# addresses PORT prints every node's, with commas between them.
addresses() {
	local list=("${NODES[@]/#/127.0.2.}") IFS=,
	echo "${list[*]/%/:$1}"
}

# within NAME COMMAND... runs it with a DIR of that name, for a group of processes.
within() (
	DIR=$CLUSTER_DIR/$1
	mkdir -p "$DIR"
	"${@:2}"
)

# on NODE COMMAND...
on() { NODE=$1 HOST=$(host_of "$1") within "node$1" "${@:2}"; }

# on_all COMMAND... runs it on every node at once.
on_all() {
	local node job jobs=() status=0
	for node in "${NODES[@]}"; do
		on "$node" "$@" &
		jobs+=($!)
	done
	for job in "${jobs[@]}"; do wait "$job" || status=1; done
	return $status
}

# forward HOST:PORT HOST:PORT starts a process that passes connections from the first to the second.
forward() {
	spawn "$1" "$TOOLS/bin/socat" -b 65536 "TCP4-LISTEN:${1#*:},bind=${1%:*},fork,reuseaddr,nodelay,backlog=128" "TCP4:$2,nodelay"
}

# A link carries what node FROM sends to node TO, and the answers. A frozen link is
# a partition: nothing is refused or closed, and nothing arrives.
link_host() { echo "127.0.1$1.$2"; }

start_link() {
	local port
	all_running && signal_all CONT && return
	stop_all KILL
	for port in "${PEER_PORTS[@]}"; do forward "$(link_host "$1" "$2"):$port" "$(host_of "$2"):$port"; done
}

# links_of NODE COMMAND... runs it on each link between that node and another.
links_of() {
	local peer
	for peer in "${NODES[@]}"; do
		[[ $peer != "$1" ]] || continue
		within "link$1-$peer" "${@:2}"
		within "link$peer-$1" "${@:2}"
	done
}

cut_off() { links_of "$NODE" signal_all STOP; }

# peer_names prints the hosts file that sends this node's traffic to "nodeN" through its links.
peer_names() {
	local peer
	echo "127.0.0.1 localhost $HOSTNAME"
	for peer in "${NODES[@]}"; do
		if [[ $peer == "$NODE" ]]; then echo "$HOST node$peer"; else echo "$(link_host "$NODE" "$peer") node$peer"; fi
	done
}

present() { [[ ! -e $DIR/away ]] && all_running; }

# present_nodes prints those that run, and are neither frozen nor cut off.
present_nodes() {
	local node
	for node in "${NODES[@]}"; do
		if on "$node" present; then echo "$node"; fi
	done
}

node_ready() { svc_ready; }

# await WHAT COMMAND...
await() {
	local deadline=$((SECONDS + TIMEOUT))
	until "${@:2}" >/dev/null 2>&1; do
		((SECONDS < deadline)) || die "$NAME: waited ${TIMEOUT}s for $1; the logs are in $CLUSTER_DIR"
		sleep 0.25
	done
}

ready_or_ended() { ! all_running || node_ready; }

node_up() {
	signal_all CONT
	rm -f "$DIR/away"
	if ! all_running; then
		stop_all KILL
		node_start
	fi
	await "node $NODE" ready_or_ended
	all_running || fail_with_logs "node $NODE exited while starting"
}

start_nodes() { on_all node_up; }

# up also heals: it wakes what is frozen, restores the links, and starts what is missing.
cmd_up() {
	install_once "$PREFIX" "$VERSION" svc_install
	PREFIX=$TOOLS install_once "$TOOLS" "socat kafkacat" conda_install socat kafkacat
	local from to
	for from in "${NODES[@]}"; do
		for to in "${NODES[@]}"; do [[ $from == "$to" ]] || within "link$from-$to" start_link "$from" "$to"; done
	done
	start_nodes
	await "the nodes to be in sync" cluster_whole
	say "$NAME is up"
}

cmd_kill() {
	local group
	for group in "$CLUSTER_DIR"/*/; do DIR=${group%/} stop_all KILL; done
}

stop_node() {
	signal_all CONT
	stop_all "${STOP_SIGNAL:-TERM}"
}

cmd_down() {
	local node
	for node in "${NODES[@]}"; do on "$node" stop_node; done
	cmd_kill
}

cmd_wipe() {
	cmd_kill
	rm -rf "$CLUSTER_DIR"
}

node_ctl() {
	case $1 in
	kill) stop_all KILL ;;
	stop) stop_node ;;
	freeze) touch "$DIR/away" && signal_all STOP ;;
	thaw) rm -f "$DIR/away" && signal_all CONT ;;
	cut-off) touch "$DIR/away" && cut_off ;;
	esac
}

cmd_ctl() {
	[[ -d $CLUSTER_DIR/node1 ]] || die "$NAME is not running; start it with: scripts/services up $NAME"
	case ${1:-} in
	leader) cluster_leader "${2:-}" || die "$NAME has no leader${2:+ for $2}" ;;
	kill | stop | freeze | thaw | cut-off)
		[[ ${*:2} =~ ^[1-${#NODES[@]}]$ ]] || die "$1 needs one node: ${NODES[*]}"
		on "$2" node_ctl "$1"
		;;
	*)
		declare -F "ctl_${1:-}" >/dev/null ||
			die "$NAME's ctl commands are: leader [TOPIC], kill N, stop N, freeze N, thaw N, cut-off N$(compgen -A function ctl_ | sed 's/^ctl_/, /' | tr -d '\n')"
		"ctl_$1" "${@:2}"
		;;
	esac
}
