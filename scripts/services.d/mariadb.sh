# shellcheck shell=bash disable=SC2034
# conda-forge has no MariaDB server, so this is the system's package: 10.11 on Debian 12.
VERSION="mariadb-server-core mariadb-client-core"
PORT=$((PORT_BASE + 70))

AS_OWNER=()
((UID)) || AS_OWNER=(--user=root)
WITH_LIBS=(env "LD_LIBRARY_PATH=$PREFIX/usr/lib/$HOSTTYPE-linux-gnu:$PREFIX/lib/$HOSTTYPE-linux-gnu")

# Unpacked, not installed, and from package lists of its own: that needs no root,
# and cannot displace a MySQL that the system has.
unpack_packages() {
	local apt=(apt-get -o "Dir::State::Lists=$PREFIX/apt/lists" -o "Dir::Cache=$PREFIX/apt") wanted missing deb
	read -ra wanted <<<"$VERSION"
	mkdir -p "$PREFIX/apt/lists/partial" && cd "$PREFIX/apt" && "${apt[@]}" update || return
	mapfile -t missing < <("${apt[@]}" --simulate --no-install-recommends install "${wanted[@]}" | awk '$1 == "Inst" { print $2 }')
	"${apt[@]}" download "${wanted[@]}" "${missing[@]}" || return
	for deb in *.deb; do dpkg-deb --extract "$deb" "$PREFIX" || return; done
	rm -rf "$PREFIX/apt"
}

svc_install() {
	command -v apt-get >/dev/null || die "mariadb needs apt-get, as on Debian or Ubuntu. Elsewhere, start it with compose/"
	(unpack_packages) >"$PREFIX.log" 2>&1 || {
		tail -n 30 "$PREFIX.log" >&2
		die "apt-get could not fetch $VERSION"
	}
	"${WITH_LIBS[@]}" "$PREFIX/usr/bin/mariadb-install-db" --no-defaults --basedir="$PREFIX/usr" --datadir="$PREFIX/empty-data" \
		--skip-test-db --skip-name-resolve --innodb-log-file-size=8M >>"$PREFIX.log" 2>&1 ||
		die "mariadb could not create its data; see $PREFIX.log"
}

svc_start() {
	require_free "$PORT"
	if [[ ! -d $DIR/data ]]; then
		rm -rf "$DIR/data.new"
		cp -a "$PREFIX/empty-data" "$DIR/data.new"
		mv "$DIR/data.new" "$DIR/data"
	fi
	cat >"$DIR/init.sql" <<SQL
CREATE DATABASE IF NOT EXISTS oncemill;
CREATE USER IF NOT EXISTS oncemill@'%' IDENTIFIED BY 'oncemill';
GRANT ALL ON *.* TO oncemill@'%' WITH GRANT OPTION;
SQL
	# A server that starts deletes the temporary tables that it finds, even those of another.
	mkdir -p "$DIR/tmp"
	cat >"$DIR/my.cnf" <<CONF
[mariadbd]
basedir = "$PREFIX/usr"
datadir = "$DIR/data"
tmpdir = "$DIR/tmp"
init-file = "$DIR/init.sql"
bind-address = 127.0.0.1
port = $PORT
socket = mariadb.sock
skip-name-resolve
max-connections = 500
max-connect-errors = 1000000
innodb-buffer-pool-size = 256M
innodb-flush-log-at-trx-commit = 1
$EXTRA_CONFIG
CONF
	spawn mariadbd "${WITH_LIBS[@]}" "$PREFIX/usr/sbin/mariadbd" --defaults-file="$DIR/my.cnf" "${AS_OWNER[@]}"
}

svc_ready() { svc_ctl --connect-timeout=5 -e 'SELECT 1'; }

svc_url() { echo "mysql://oncemill:oncemill@127.0.0.1:$PORT/oncemill"; }

svc_ctl() {
	MYSQL_PWD=oncemill "${WITH_LIBS[@]}" "$PREFIX/usr/bin/mariadb" --no-defaults --host=127.0.0.1 --port="$PORT" --user=oncemill --database=oncemill "$@"
}
