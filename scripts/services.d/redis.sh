# shellcheck shell=bash disable=SC2034
VERSION=redis-server=8
PORT=$((PORT_BASE + 30))

svc_install() { conda_install "$VERSION"; }

svc_start() {
	require_free "$PORT"
	cat >"$DIR/redis.conf" <<CONF
bind 127.0.0.1
port $PORT
dir "$DIR"
appendonly yes
$EXTRA_CONFIG
CONF
	spawn redis "$PREFIX/bin/redis-server" "$DIR/redis.conf"
}

svc_ready() { [[ $(svc_ctl -t 5 ping) == PONG ]]; }

svc_url() { echo "redis://127.0.0.1:$PORT/0"; }

svc_ctl() { "$PREFIX/bin/redis-cli" -h 127.0.0.1 -p "$PORT" "$@"; }
