# shellcheck shell=bash
# Sourced first by a run. It restarts the run in new namespaces, where it makes three hosts on a bridge with no way
# out. The run is process 1 there, so when it ends the kernel removes every process, host and mount that it made.
set -euo pipefail

if [ $$ -ne 1 ]; then
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
    TMPDIR=$scratch timeout --foreground --signal KILL 600 \
        unshare --net --mount --pid --mount-proc --kill-child bash "$0" && exit
    echo "$0 failed with status $?. The ends of its logs:" >&2
    shopt -s nullglob
    tail -n 20 /dev/null "$scratch"/{logs/*,*.log,*.out} >&2
    exit 1
fi
trap 'exit 130' INT TERM

root=$(realpath "$(dirname "$0")/../..")
export PYTHONPATH=$root${PYTHONPATH:+:$PYTHONPATH} HOME=$TMPDIR
cd "$HOME"
ln -s "$root/deploy" deploy
mkdir logs

# `ip netns` keeps its names here.
mount -t tmpfs tmpfs /run
ip link add switch up type bridge
echo "127.0.0.1 localhost" >hosts
number=0
for host in head node1 node2; do
    number=$((number + 1))
    ip netns add "$host"
    ip link add "to-$host" up master switch type veth peer name eth0 netns "$host"
    ip -netns "$host" address add "10.0.0.$number/24" dev eth0
    ip -netns "$host" link set eth0 up
    ip -netns "$host" link set lo up
    touch "/run/$host"
    unshare --uts="/run/$host" hostname "$host"
    echo "10.0.0.$number $host" >>hosts
done
mount --bind hosts /etc/hosts

# on HOST COMMAND...
on() { nsenter --net="/run/netns/$1" --uts="/run/$1" "${@:2}"; }

# The page's one command that starts with these words, so that what is run is what is documented.
from_page() { grep -m 1 "^$1" deploy/README.md; }

judge() { python "$root/.ci/recipes/judge.py" "$@"; }

# fails_with MESSAGE COMMAND...
fails_with() {
    if "${@:2}" >logs/refused 2>&1 || ! grep -q "$1" logs/refused; then
        echo "This should have failed with '$1': ${*:2}" >&2
        return 1
    fi
}

eval "$(from_page deploy/make-tls.sh)" >logs/tls 2>&1
eval "$(from_page "export DASK_CONFIG")"
judge write
