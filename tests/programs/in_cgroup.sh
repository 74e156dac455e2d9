#!/bin/bash
# Runs a command in a new memory cgroup inside this process's own, and writes the most bytes that were charged to ./peak.
# Usage: in_cgroup.sh LIMIT COMMAND...
own=$(sed -n 's/^[0-9]*:memory://p' /proc/self/cgroup)
if [ -n "$own" ]; then
    group=/sys/fs/cgroup/memory$own/leakrank-$$ limit=memory.limit_in_bytes peak=memory.max_usage_in_bytes
else
    group=/sys/fs/cgroup$(sed -n 's/^0:://p' /proc/self/cgroup)/leakrank-$$ limit=memory.max peak=memory.peak
fi
mkdir "$group" || exit 99
trap 'cat "$group/$peak" > peak; for _ in $(seq 50); do rmdir "$group" 2> /dev/null && break; sleep 0.1; done' EXIT
echo "$1" > "$group/$limit" || exit 99
shift
(echo $BASHPID > "$group/cgroup.procs" && exec "$@")
