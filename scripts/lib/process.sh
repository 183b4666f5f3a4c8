# shellcheck shell=bash
# Starts and stops a server's processes. Each has a file DIR/LABEL.proc with its
# pid, its start time and the boot's id, so a reused pid is never signalled.

# proc_stat PID sets STAT to the fields of /proc/PID/stat that follow the name:
# 0 is the state, 1 the parent, 17 the thread count and 19 the start time.
proc_stat() {
	local line
	{ read -r line <"/proc/$1/stat"; } 2>/dev/null || return 1
	read -ra STAT <<<"${line##*) }"
}

# identity PID prints what tells this process from any other, and fails once it has ended.
identity() {
	proc_stat "$1" || return 1
	# A zombie's other threads may still hold its ports and file locks.
	[[ ${STAT[0]} != [ZX] || ${STAT[17]} -gt 1 ]] || return 1
	echo "$1 ${STAT[19]} $(</proc/sys/kernel/random/boot_id)"
}

alive() { [[ $1 =~ ^[0-9]+\  && $(identity "${1%% *}") == "$1" ]]; }

# spawn LABEL COMMAND... starts a process that outlives this script, logging to DIR/LABEL.log.
spawn() {
	local label=$1
	shift
	(cd "$DIR" && exec setsid "$@") </dev/null >>"$DIR/$label.log" 2>&1 8>&- 9>&- &
	identity $! >"$DIR/$label.proc" || true
	disown $! 2>/dev/null || true
	echo "$label" >>"$DIR/spawned"
}

all_running() {
	[[ -s $DIR/spawned ]] || return 1
	local label
	while read -r label; do
		alive "$(cat "$DIR/$label.proc" 2>/dev/null)" || return 1
	done <"$DIR/spawned"
}

# family PID prints the identities of a process and its descendants. A process
# group would miss some: PostgreSQL's and Erlang's children start their own.
family() {
	local child
	identity "$1" || return 0
	# shellcheck disable=SC2013
	for child in $(cat /proc/"$1"/task/*/children 2>/dev/null); do family "$child"; done
}

# signal_all SIGNAL signals the server's processes and their descendants.
signal_all() {
	local file id
	for file in "$DIR"/*.proc; do
		alive "$(cat "$file" 2>/dev/null)" || continue
		# The parent first: once it is stopped, it forks no more.
		kill "-$1" "$(cut -d' ' -f1 "$file")"
		while read -r id _; do kill "-$1" "$id" 2>/dev/null || true; done < <(family "$(cut -d' ' -f1 "$file")")
	done
}

# await_exit SECONDS IDENTITY...
await_exit() {
	local deadline=$((SECONDS + $1)) id
	shift
	for id; do
		while alive "$id"; do
			((SECONDS < deadline)) || return 1
			sleep 0.05
		done
	done
}

# stop_process IDENTITY SIGNAL
stop_process() {
	alive "$1" || return 0
	local pid=${1%% *} members id
	# Frozen first, so it neither forks nor reacts to the death of a child.
	[[ $2 != KILL ]] || kill -STOP "$pid" 2>/dev/null || true
	mapfile -t members < <(family "$pid")
	if [[ $2 != KILL ]]; then
		kill "-$2" "$pid" 2>/dev/null || true
		await_exit 60 "$1" || say "$NAME did not stop within 60s, so it is killed"
	fi
	for id in "${members[@]}"; do
		if alive "$id"; then kill -KILL "${id%% *}" 2>/dev/null || true; fi
	done
	await_exit 60 "${members[@]}" || die "$NAME: process $pid or a child of it survived SIGKILL"
}

# stop_all SIGNAL stops the server's processes, the newest first.
stop_all() {
	[[ -f $DIR/spawned ]] || return 0
	local labels label
	mapfile -t labels < <(tac "$DIR/spawned")
	for label in "${labels[@]}"; do
		stop_process "$(cat "$DIR/$label.proc" 2>/dev/null)" "$1"
		rm -f "$DIR/$label.proc"
	done
	rm -f "$DIR/spawned"
}
