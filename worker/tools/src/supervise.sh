#!/bin/sh
# Runs a tool, then kills all of its descendants.
#
# Descriptor 3 is a pipe to which the worker never writes, so a read returns only when the call ends
# or the worker exits. On Linux this shell is a child subreaper, so it also finds descendants that
# left the process group. Elsewhere it kills the process group.
trap '' HUP TERM
unset PWD OLDPWD
exec 4<&0
{
    trap - HUP TERM
    exec "$@" <&4 3<&- 4<&-
} &
tool_pid=$!
exec </dev/null >/dev/null 2>&1 4<&-

children_file=/proc/$$/task/$$/children
{
    read -r _ <&3
    if [ -e "$children_file" ]; then kill -KILL "$tool_pid"; else kill -KILL 0; fi
} &
watcher_pid=$!

wait "$tool_pid"
status=$?
[ -e "$children_file" ] || exit "$status"

kill -KILL "$watcher_pid"
wait "$watcher_pid"
# Killing a child reparents its children to this shell. The loop is bounded: a process may be unkillable.
iteration_count=0
while [ $((iteration_count += 1)) -le 500 ]; do
    read -r pids <"$children_file"
    [ -n "$pids" ] || break
    # shellcheck disable=SC2086
    kill -KILL $pids
    # While it waits for this child, the shell also reaps the killed ones.
    /bin/sleep 0.002
done
exit "$status"
