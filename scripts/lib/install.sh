# shellcheck shell=bash
# Installs programs outside the checkout. Shared by scripts/services and .ci/run.

# Not under $HOME: PostgreSQL runs as another user when we are root, and must reach it.
SERVICES_HOME=${ONCEMILL_SERVICES_HOME:-/var/tmp/oncemill-services-$UID}
[[ $SERVICES_HOME == /* ]] || SERVICES_HOME=$PWD/$SERVICES_HOME

say() { echo "services: $*" >&2; }

die() {
	say "$@"
	exit 1
}

make_home() {
	local tool
	for tool in flock setsid; do
		command -v $tool >/dev/null || die "$tool is missing; this needs Linux with util-linux. Elsewhere, use compose/"
	done
	umask 022
	mkdir -p "$SERVICES_HOME"
	# We run what is in there, and anyone may create names in /var/tmp.
	[[ -O $SERVICES_HOME ]] || die "$SERVICES_HOME belongs to another user; set ONCEMILL_SERVICES_HOME"
	mkdir -p "$SERVICES_HOME/programs"
}

# install_once DIR VERSION COMMAND... runs COMMAND unless DIR already holds a
# finished install of VERSION.
install_once() {
	local target=$1 version=$2
	shift 2
	(
		flock 8
		[[ -d $target && $(cat "$target.version" 2>/dev/null) == "$version" ]] && exit
		say "installing ${target##*/} ($version)"
		rm -rf "$target" "$target.version"
		"$@"
		echo "$version" >"$target.version"
	) 8>"$target.lock"
}

# conda_install SPEC... installs conda-forge packages into PREFIX.
conda_install() {
	local installer
	installer=$(type -P micromamba || type -P mamba || type -P conda) ||
		die "cannot install $*: found none of micromamba, mamba and conda. Install one (micromamba is a single file: https://mamba.readthedocs.io), or start the servers with compose/"
	# One at a time: the installers share a package cache.
	flock "$SERVICES_HOME/programs/conda.lock" \
		"$installer" create --yes --quiet --prefix "$PREFIX" --override-channels -c conda-forge "$@" >"$PREFIX.log" 2>&1 || {
		tail -n 30 "$PREFIX.log" >&2
		die "$installer could not install $*"
	}
}
