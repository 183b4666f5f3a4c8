# shellcheck shell=bash disable=SC2034
VERSION=mysql-server=${WANTED:-8.4}
PORT=$((PORT_BASE + 20))

AS_OWNER=()
((UID)) || AS_OWNER=(--user=root)

# Initialising takes many seconds, so it is done once and each instance takes a copy.
svc_install() {
	conda_install "$VERSION" "${VERSION/server/client}"
	cat >"$PREFIX/init.sql" <<SQL
CREATE DATABASE oncemill;
CREATE USER oncemill@'%' IDENTIFIED BY 'oncemill';
GRANT ALL ON *.* TO oncemill@'%' WITH GRANT OPTION;
SQL
	"$PREFIX/bin/mysqld" --no-defaults "${AS_OWNER[@]}" --initialize --datadir="$PREFIX/empty-data" \
		--init-file="$PREFIX/init.sql" >>"$PREFIX.log" 2>&1 || die "mysql could not create its data; see $PREFIX.log"
}

svc_start() {
	require_free "$PORT"
	if [[ ! -d $DIR/data ]]; then
		rm -rf "$DIR/data.new"
		cp -a "$PREFIX/empty-data" "$DIR/data.new"
		mv "$DIR/data.new" "$DIR/data"
	fi
	# The pid in the lock may be another program's by now, which would block the start.
	rm -f "$DIR"/data/mysql.sock*
	# A server that starts deletes the temporary tables that it finds, even those of another.
	mkdir -p "$DIR/tmp"
	cat >"$DIR/my.cnf" <<CONF
[mysqld]
datadir = "$DIR/data"
tmpdir = "$DIR/tmp"
bind-address = $HOST
port = $PORT
socket = mysql.sock
mysqlx = OFF
skip-name-resolve
max-connections = 500
max-connect-errors = 1000000
innodb-buffer-pool-size = 512M
loose-innodb-redo-log-capacity = 256M
innodb-flush-log-at-trx-commit = 1
sync-binlog = 1
binlog-expire-logs-seconds = 3600
$EXTRA_CONFIG
CONF
	spawn mysqld "$PREFIX/bin/mysqld" --defaults-file="$DIR/my.cnf" "${AS_OWNER[@]}"
}

svc_ready() { svc_ctl --connect-timeout=5 -e 'SELECT 1'; }

svc_url() { echo "mysql://oncemill:oncemill@$HOST:$PORT/oncemill"; }

svc_ctl() {
	MYSQL_PWD=oncemill "$PREFIX/bin/mysql" --no-defaults --host="$HOST" --port="$PORT" --user=oncemill --database=oncemill "$@"
}
