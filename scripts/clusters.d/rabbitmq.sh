# shellcheck shell=bash disable=SC2034
# Three nodes. Erlang cannot reach its peers through links, so a node is cut off with a wrong cookie.
EPMD_PORT=$((PORT_BASE + 80))

# Until Erlang gives a silent node up, its consumers keep their messages. By default that takes a minute.
EXTRA_CONFIG="net_ticktime = 20
cluster_formation.peer_discovery_backend = classic_config
$(printf 'cluster_formation.classic_config.nodes.%d = oncemill%d@localhost\n' 1 1 2 2 3 3)
$EXTRA_CONFIG"

node_start() {
	require_free "$PORT"
	DIST_PORT=$((EPMD_PORT + NODE))
	cp "$CLUSTER_DIR/cookie" "$DIR/.erlang.cookie"
	start_broker
}

# erlang EXPRESSIONS prints what they come to on this node. rabbitmqctl would start an Erlang VM for it.
erlang() {
	HOME=$DIR timeout 10 "$PREFIX"/lib/erlang/bin/erl_call -address "127.0.0.1:$((EPMD_PORT + NODE))" -R -no_result_term -fetch_stdout -e <<<"io:format(\"~w~n\", [begin $1 end])."
}

for_peers() { erlang "[$1 || Peer <- [oncemill1@localhost, oncemill2@localhost, oncemill3@localhost] -- [node()]]" >/dev/null; }

cut_off() { for_peers '{erlang:set_cookie(Peer, wrong), erlang:disconnect_node(Peer)}'; }

start_nodes() {
	[[ -f $CLUSTER_DIR/cookie ]] || (umask 177 && openssl rand -hex 16 >"$CLUSTER_DIR/cookie")
	within mapper all_running || within mapper start_port_mapper
	on_all node_up
	on_all for_peers '{erlang:set_cookie(Peer, erlang:get_cookie()), net_kernel:connect_node(Peer)}'
}

node_whole() {
	[[ $(erlang 'length(rabbit_nodes:list_serving()) =:= 3 andalso
		lists:all(fun(Q) -> length(element(2, lists:keyfind(online, 1, rabbit_amqqueue:info(Q, [online])))) =:= 3 end,
			rabbit_amqqueue:list_by_type(rabbit_quorum_queue))') == true ]]
}

cluster_whole() { on_all node_whole; }

# The leader of the first quorum queue whose name starts with the topic's.
cluster_leader() {
	[[ $1 =~ ^[[:alnum:]_.-]*$ ]] || die "leader takes a topic of letters, digits, dots, dashes and underscores"
	on "$(present_nodes | head -n 1)" erlang "hd([ra_leaderboard:lookup_leader(element(1, amqqueue:get_pid(Q)))
		|| Q <- lists:sort(rabbit_amqqueue:list_by_type(rabbit_quorum_queue)), string:prefix(element(4, amqqueue:get_name(Q)), \"$1\") =/= nomatch])" |
		grep -oP 'oncemill\K\d(?=@)'
}

svc_url() { echo "amqp://oncemill:oncemill@$(addresses "$PORT")/"; }
