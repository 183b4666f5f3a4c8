# shellcheck shell=bash disable=SC2034,SC2153
# Three nodes, each a name server, a controller and a replica of one broker.
CONTROLLER_PORT=$((PORT + 1))
PEER_PORTS=("$PORT" "$CONTROLLER_PORT" $((BROKER_PORT + 1)))

node_start() {
	peer_names >"$DIR/hosts"
	rm -f "$DIR/role"
	JAVA_FLAGS=(-Xmx512m "-Djdk.net.hosts.file=$DIR/hosts")
	NAMESRV_CONFIG="enableControllerInNamesrv=true
controllerDLegerGroup=controllers
controllerDLegerPeers=n1-node1:$CONTROLLER_PORT;n2-node2:$CONTROLLER_PORT;n3-node3:$CONTROLLER_PORT
controllerDLegerSelfId=n$NODE
controllerStorePath=$DIR/controller
controllerThreadPoolNums=4
mappedFileSize=16777216"
	# Of two lines with one name, the later wins.
	EXTRA_CONFIG="namesrvAddr=node1:$PORT;node2:$PORT;node3:$PORT
brokerIP2=node$NODE
haListenPort=$((BROKER_PORT + 1))
enableControllerMode=true
controllerAddr=node1:$CONTROLLER_PORT;node2:$CONTROLLER_PORT;node3:$CONTROLLER_PORT
allAckInSyncStateSet=true
# A slave learns of a new master when it registers, and waits for a silent name server that long.
registerNameServerPeriod=10000
registerBrokerTimeoutMills=3000
# As in a stock cluster: replicas stand in for a flush, and a send waits 5s for them.
flushDiskType=ASYNC_FLUSH
syncFlushTimeout=5000
$EXTRA_CONFIG" svc_start
}

in_sync() {
	local role id
	read -r role id <"$DIR/role" || return 1
	[[ $role == master ]] || grep -q "^master.*$id" "$CLUSTER_DIR"/node*/role
}

cluster_whole() { [[ $(cat "$CLUSTER_DIR"/node*/role | grep -c master) == 1 ]] && on_all in_sync; }

# A slave that has tried to follow a silent master can stay stuck in its handshake until it is restarted.
mend_slave() {
	local deadline=$((SECONDS + 20))
	until in_sync 2>/dev/null; do
		if ((SECONDS > deadline)); then stop_all KILL && node_up && return; fi
		sleep 0.25
	done
}

start_nodes() {
	on_all node_up
	on_all mend_slave
}

# The master leads every topic.
cluster_leader() {
	local node
	for node in $(present_nodes); do
		if grep -qs master "$CLUSTER_DIR/node$node/role"; then echo "$node" && return; fi
	done
	return 1
}

svc_url() { echo "rocketmq://$(addresses "$PORT")"; }
