#!/bin/bash
# Runs a command on the first of two hosts, `one` and `two`, each a network namespace with a name of its own.
# `./reach HOST COMMAND` stands in for ssh. Call it inside `unshare -mnu`, so that nothing outlives it.
set -eu
mount -t tmpfs none /run
hostname one
ip netns add two
ip link add near type veth peer far netns two
ip address add 10.77.0.1/24 dev near
ip -n two address add 10.77.0.2/24 dev far
for link in lo near; do ip link set $link up; done
for link in lo far; do ip -n two link set $link up; done
printf '127.0.0.1 localhost\n10.77.0.1 one\n10.77.0.2 two\n' > hosts
mount --bind hosts /etc/hosts

# A command sent by ssh is no descendant of its sender, so this one is started by a server, outside any tracer.
# Its pids and its boot time are the second host's own.
rm -f requests && mkfifo requests
(
    read -r request < requests
    exec ip netns exec two unshare -upfT --boottime 5000 --mount-proc sh -c "hostname two; $request"
) &
server=$!
trap 'kill $server 2>/dev/null || true' EXIT
cat > reach <<'END'
#!/bin/sh
while [ "$1" != two ]; do shift; done
shift
echo "$*; echo > $LAB/requests" > "$LAB/requests"
sleep 1
read -r _ < "$LAB/requests"
END
chmod +x reach
eval "$1"
