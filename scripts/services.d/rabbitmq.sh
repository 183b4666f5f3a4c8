# shellcheck shell=bash disable=SC2034
VERSION=rabbitmq-server=${WANTED:-4.2}
PORT=$((PORT_BASE + 40))
DIST_PORT=$((PORT + 1))
EPMD_PORT=$((PORT + 2))
# PORT + 3 to PORT + 9 are left for listeners that EXTRA_CONFIG adds.

svc_install() { conda_install "$VERSION"; }

# Each instance has its own port mapper and cookie, so none can reach another.
erlang_env() {
	export PATH=$PREFIX/bin:$PATH HOME=$DIR LC_ALL=C.UTF-8
	export ERL_EPMD_ADDRESS=127.0.0.1 ERL_EPMD_PORT=$EPMD_PORT ERL_CRASH_DUMP_SECONDS=0
	export RABBITMQ_NODENAME=oncemill${NODE:-}@localhost RABBITMQ_DIST_PORT=$DIST_PORT
	export RABBITMQ_CONF_ENV_FILE=$DIR/rabbitmq-env.conf RABBITMQ_CONFIG_FILE=$DIR/rabbitmq.conf
	export RABBITMQ_ENABLED_PLUGINS_FILE=$DIR/enabled_plugins
	export RABBITMQ_MNESIA_BASE=$DIR/data RABBITMQ_LOG_BASE=$DIR RABBITMQ_LOGS=-
	# Idle schedulers would otherwise spin, and starve the tests on a small machine.
	local flags='+sbwt none +sbwtdcpu none +sbwtdio none -start_epmd false -kernel inet_dist_use_interface {127,0,0,1}'
	export RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS=$flags RABBITMQ_CTL_ERL_ARGS=$flags
	export RABBITMQ_CTL_DIST_PORT_MIN=$((PORT_BASE + 90)) RABBITMQ_CTL_DIST_PORT_MAX=$((PORT_BASE + 99))
}

svc_start() {
	require_free "$PORT" "$DIST_PORT" "$EPMD_PORT"
	start_port_mapper
	start_broker
}

start_port_mapper() { ERL_EPMD_ADDRESS=127.0.0.1 spawn epmd "$PREFIX/bin/epmd" -port "$EPMD_PORT"; }

start_broker() {
	erlang_env
	echo '[].' >"$DIR/enabled_plugins"
	cat >"$DIR/rabbitmq.conf" <<CONF
listeners.tcp.default = $HOST:$PORT
default_user = oncemill
default_pass = oncemill
$EXTRA_CONFIG
CONF
	: >"$DIR/rabbitmq.log"
	# With input allowed, the launcher becomes the Erlang VM instead of forking it.
	RABBITMQ_ALLOW_INPUT=1 spawn rabbitmq "$PREFIX/lib/rabbitmq/sbin/rabbitmq-server" -noinput
}

# rabbitmqctl would start a second Erlang VM for every poll.
svc_ready() { grep -q 'Server startup complete' "$DIR/rabbitmq.log" && port_open "$PORT"; }

svc_url() { echo "amqp://oncemill:oncemill@127.0.0.1:$PORT/"; }

svc_ctl() {
	erlang_env
	"$PREFIX/lib/rabbitmq/sbin/rabbitmqctl" "$@"
}
