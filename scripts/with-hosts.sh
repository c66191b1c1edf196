#!/bin/bash
# Run a command with four hosts, host1 to host4, that exist only while it runs:
#   scripts/with-hosts.sh .venv/bin/python -m pytest tests/cluster/check_hosts.py
# Each host is a network namespace with its own name, address and shared memory, on a private bridge.
# `$HOSTS_SHELL host1 COMMAND` stands in for ssh. Needs root and iproute2.
set -euo pipefail
export PATH=$PATH:/usr/sbin:/sbin

if [ $$ -ne 1 ]; then
    [ $# -gt 0 ] || { echo "usage: $0 COMMAND..." >&2; exit 2; }
    exec unshare --net --uts --pid --fork --kill-child --mount-proc bash "$0" "$@"
fi

# These mounts are seen only in here.
mount -t tmpfs none /run
mkdir /run/hosts
printf '127.0.0.1 localhost\n10.77.0.254 login\n' > /run/hosts/names
mount --bind /run/hosts/names /etc/hosts
hostname login

ip link set lo up
ip link add switch type bridge
ip address add 10.77.0.254/24 dev switch
ip link set switch up
for n in 1 2 3 4; do
    echo "10.77.0.$n host$n" >> /run/hosts/names
    ip netns add "host$n"
    ip link add "port$n" type veth peer name eth0 netns "host$n"
    ip link set "port$n" master switch up
    ip -n "host$n" address add "10.77.0.$n/24" dev eth0
    ip -n "host$n" link set eth0 up
    ip -n "host$n" link set lo up
done

export HOSTS_SHELL=/run/hosts/shell
cat > "$HOSTS_SHELL" << 'END'
#!/bin/sh
host=$1
shift
exec ip netns exec "$host" unshare --uts --ipc sh -c "hostname $host; mount -t tmpfs none /dev/shm; $*"
END
chmod +x "$HOSTS_SHELL"

"$@"
