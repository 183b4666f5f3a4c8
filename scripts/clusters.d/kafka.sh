# shellcheck shell=bash disable=SC2034
# Three nodes, each a broker and a controller. Its timeouts are Kafka's own, and as
# in a stock cluster, replicas stand in for a flush.
PEER_PORT=$((PORT + 2))
PEER_PORTS=("$CONTROLLER_PORT" "$PEER_PORT")
CLUSTER_ID=oncemill0three0nodes0$INSTANCE

node_start() {
	require_free "$PORT" "${PEER_PORTS[@]}"
	peer_names >"$DIR/hosts"
	cat >"$DIR/server.properties" <<CONF
process.roles=broker,controller
node.id=$NODE
log.dirs=$DIR/data
controller.quorum.voters=1@node1:$CONTROLLER_PORT,2@node2:$CONTROLLER_PORT,3@node3:$CONTROLLER_PORT
controller.listener.names=CONTROLLER
inter.broker.listener.name=PEERS
listeners=PLAINTEXT://$HOST:$PORT,PEERS://$HOST:$PEER_PORT,CONTROLLER://$HOST:$CONTROLLER_PORT
advertised.listeners=PLAINTEXT://$HOST:$PORT,PEERS://node$NODE:$PEER_PORT,CONTROLLER://node$NODE:$CONTROLLER_PORT
listener.security.protocol.map=CONTROLLER:PLAINTEXT,PEERS:PLAINTEXT,PLAINTEXT:PLAINTEXT

num.partitions=4
auto.create.topics.enable=false
offsets.topic.num.partitions=3
transaction.state.log.num.partitions=3
group.initial.rebalance.delay.ms=0
group.min.session.timeout.ms=1000
# A node that returns leads again soon, so each failover has leaders to move.
leader.imbalance.check.interval.seconds=10

num.network.threads=2
num.io.threads=4
background.threads=2
log.segment.bytes=16777216
log.index.size.max.bytes=262144
log.cleaner.dedupe.buffer.size=16777216
$EXTRA_CONFIG
CONF
	# This file is all that a node needs of StorageTool, which costs a JVM's start.
	if [[ ! -d $DIR/data ]]; then
		mkdir "$DIR/data"
		printf '%s\n' version=1 "cluster.id=$CLUSTER_ID" "node.id=$NODE" >"$DIR/data/meta.properties"
	fi
	spawn kafka "${JAVA[@]}" -Xmx384m "-Djdk.net.hosts.file=$DIR/hosts" kafka.Kafka "$DIR/server.properties"
}

node_ready() { port_open "$PORT"; }

# metadata [-t TOPIC] asks a node that is present.
metadata() { "$TOOLS/bin/kcat" -L -m 5 -b "$(host_of "$(present_nodes | head -n 1)"):$PORT" "$@"; }

cluster_whole() {
	local listing
	listing=$(metadata) && grep -q '^ 3 brokers' <<<"$listing" &&
		awk '$1 == "partition" && length($6) != length($8) + 1 { exit 1 }' <<<"$listing"
}

# The leader of the topic's first partition.
cluster_leader() { metadata ${1:+-t "$1"} | grep -m 1 -oP 'partition 0, leader \K\d'; }

svc_url() { echo "kafka://$(addresses "$PORT")"; }
