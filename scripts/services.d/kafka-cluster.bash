# shellcheck shell=bash
# Two more nodes beside the one in kafka.sh, when ONCEMILL_SERVICES_CONFIG has the
# line `nodes=3`. They are brokers only, so either can be frozen while node 1,
# the controller, elects new leaders.
MORE_NODES=()
if grep -qx nodes=3 <<<"$EXTRA_CONFIG"; then MORE_NODES=(2 3); fi

node_port() { echo $((PORT + 3 + $1)); }

start_more_nodes() {
	local node listener
	for node in "${MORE_NODES[@]}"; do
		require_free "$(node_port "$node")"
		listener=PLAINTEXT://127.0.0.1:$(node_port "$node")
		# Of two lines with one name, the later wins.
		printf '%s\n' "$(<"$DIR/server.properties")" process.roles=broker "node.id=$node" "log.dirs=$DIR/data$node" \
			"listeners=$listener" "advertised.listeners=$listener" >"$DIR/node$node.properties"
		# This file is all that a broker needs of StorageTool, which costs a JVM's start.
		if [[ ! -d $DIR/data$node ]]; then
			mkdir "$DIR/data$node"
			printf '%s\n' version=1 "cluster.id=$CLUSTER_ID" "node.id=$node" >"$DIR/data$node/meta.properties"
		fi
		spawn "node$node" "${JAVA[@]}" -Xmx256m kafka.Kafka "$DIR/node$node.properties"
	done
}

more_nodes_ready() {
	local node
	for node in "${MORE_NODES[@]}"; do port_open "$(node_port "$node")" || return 1; done
}

# signal_node SIGNAL NODE
signal_node() {
	local id
	id=$(cat "$DIR/node$2.proc" 2>/dev/null) || true
	alive "$id" || die "kafka has no running node '$2': only 2 and 3 can be frozen, in a cluster started with nodes=3"
	kill "-$1" "${id%% *}"
}
