# shellcheck shell=bash disable=SC2034
VERSION=postgresql=${WANTED:-18}
PORT=$((PORT_BASE + 10))
# TERM would wait for every client to leave.
STOP_SIGNAL=INT

# PostgreSQL refuses to run as root.
AS_OWNER=()
((UID)) || AS_OWNER=(setpriv --reuid=65534 --regid=65534 --clear-groups)

svc_install() { conda_install "$VERSION"; }

create_cluster() {
	rm -rf "$DIR/data.new"
	mkdir "$DIR/data.new"
	((UID)) || chown 65534:65534 "$DIR/data.new"
	if [[ $EXTRA_CONFIG =~ primary_conninfo\ =\ \'([^\']*)\' ]]; then
		copy_primary "${BASH_REMATCH[1]}"
	else
		init_primary
	fi >"$DIR/init.log" 2>&1 || fail_with_logs "could not create its data"
	mv "$DIR/data.new" "$DIR/data"
}

# A configuration that names a primary makes this server its standby.
copy_primary() {
	"${AS_OWNER[@]}" "$PREFIX/bin/pg_basebackup" -D "$DIR/data.new" --dbname="$1" --checkpoint=fast --no-sync &&
		chmod 700 "$DIR/data.new" && "${AS_OWNER[@]}" touch "$DIR/data.new/standby.signal"
}

init_primary() {
	echo oncemill >"$DIR/password"
	(cd "$DIR" && "${AS_OWNER[@]}" "$PREFIX/bin/initdb" -D data.new --username=oncemill --pwfile=password \
		--auth=scram-sha-256 --encoding=UTF8 --locale=C --no-sync &&
		echo 'CREATE DATABASE oncemill' | "${AS_OWNER[@]}" "$PREFIX/bin/postgres" --single -D data.new postgres)
}

svc_start() {
	require_free "$PORT"
	[[ -d $DIR/data ]] || create_cluster
	# The pid in there may be another program's by now, which would block the start.
	rm -f "$DIR/data/postmaster.pid"
	cat >"$DIR/data/postgresql.conf" <<CONF
listen_addresses = '$HOST'
port = $PORT
unix_socket_directories = ''
dynamic_shared_memory_type = mmap
timezone = UTC
max_connections = 500
shared_buffers = 512MB
max_wal_size = 2GB
fsync = on
synchronous_commit = on
$EXTRA_CONFIG
CONF
	spawn postgres "${AS_OWNER[@]}" "$PREFIX/bin/postgres" -D "$DIR/data"
}

svc_ready() { PGCONNECT_TIMEOUT=5 svc_ctl -c 'SELECT 1'; }

svc_url() { echo "postgres://oncemill:oncemill@$HOST:$PORT/oncemill?sslmode=disable"; }

svc_ctl() { "$PREFIX/bin/psql" --no-psqlrc --dbname="$(svc_url)" "$@"; }
