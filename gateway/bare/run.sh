# Runs one command as a node would. The gateway has set $cwd, $seconds, $search,
# $has_input and "$@".

PATH=$search:$PATH
refuse() { ready "$1"; exit; }

cd -P "$cwd" 2>/dev/null || refuse invalid_cwd
case $1 in
*/*)
	[ -e "$1" ] || refuse command_not_found
	[ -f "$1" ] && [ -x "$1" ] || refuse cannot_execute
	;;
*)
	found= IFS=:
	for folder in $search; do [ -f "$folder/$1" ] && [ -x "$folder/$1" ] && found=yes; done
	unset IFS
	[ "$found" ] || refuse command_not_found
	;;
esac
ready
# The command waits for its input, which ends in %s if it is whole. So a login that
# was too slow for its call runs nothing afterwards. read takes a byte at a time.
if $has_input; then input=$(head -n 1); else read -r input; fi
case $input in *%s) ;; *) exit ;; esac

# gather adds to $family the processes of this session, and their descendants.
gather() {
	for stat in /proc/[0-9]*/stat; do
		read -r line <"$stat" || continue
		pid=${line%% *}
		set -- ${line##*) }
		case "$family$self " in *" $pid "*) continue ;; esac
		case $family in *" $2 "*) ;; *) [ "$4" = $$ ] || continue ;; esac
		family="$family$pid "
	done
}

# guard waits for the end of the input, which comes when the command has exited,
# the gateway gives up or the connection is lost. If the network is cut, the time runs out.
guard() {
	timeout "$seconds" cat
	case $? in 124 | 143) ;; *) read -r _ ;; esac
	kill -0 $$ || [ -d /proc/$$ ] || return
	read -r self _ </proc/self/stat
	family=" $$ "
	gather
	gather
	kill -TERM $family
	sleep 0.5 || sleep 1
	gather
	kill -KILL $family
}

# The guard is no child of the command, which may wait for all of its own.
exec 3<&0
( (guard <&3 >/dev/null 2>&1; mark) & )
exec 3<&- </dev/null

run() {
	exec /usr/bin/env -i PATH="$search" LANG=C.UTF-8 ${HOME:+"HOME=$HOME"} ${USER:+"USER=$USER"} \
		${LOGNAME:+"LOGNAME=$LOGNAME"} ${XDG_RUNTIME_DIR:+"XDG_RUNTIME_DIR=$XDG_RUNTIME_DIR"} "$@"
}
$has_input || run "$@"
# The shell now outlives the command, and its "Killed" is no part of the output.
exec 3>&2 2>/dev/null
printf "%s$input" 3>&- | (run "$@" 2>&3 3>&-)
