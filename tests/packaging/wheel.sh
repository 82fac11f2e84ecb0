#!/bin/sh
# Usage: wheel.sh WHEEL ROOT TORCH
#
# Installs the wheel and that release of PyTorch into a minimal Debian root, which has only Python and
# a C++ compiler. An ordinary user then trains the example with plain torchrun, on one node and on two.
# The root is kept; delete it to start from nothing.
. tests/packaging/common.sh
wheel=$1 root=$2 torch=$3
venv=/opt/venv
[ "$(id -u)" = 0 ] || fail "debootstrap and chroot need root"

if [ -z "${IN_NAMESPACES-}" ]; then
    [ -x "$root/usr/bin/g++" ] ||
        debootstrap --variant=minbase --include=python3-venv,python3-dev,g++ bookworm "$root"
    [ -e "$root/home/user" ] || chroot "$root" useradd --create-home user
    [ -e "$root$venv" ] || chroot "$root" /usr/bin/python3 -m venv $venv
    cp /etc/hosts /etc/resolv.conf "$root/etc"
    authorities=/etc/ssl/certs/ca-certificates.crt
    install -D -m 644 "${SSL_CERT_FILE:-$authorities}" "$root$authorities"
    install -m 644 "$wheel" client/python/examples/train_transformer.py README.md "$root/opt"
    chroot "$root" $venv/bin/pip uninstall --quiet --yes colld
    chroot "$root" env PIP_CERT=$authorities PIP_FIND_LINKS= $venv/bin/pip install --quiet \
        --no-cache-dir --no-compile "torch==$torch.*" "/opt/${wheel##*/}"
    # The mounts, the networks and any process that is left end with the namespaces.
    IN_NAMESPACES=1 unshare --mount --net --pid --fork --kill-child --mount-proc sh "$0" "$@"
    exit
fi

mount -t tmpfs none /run
mount -t proc proc "$root/proc"
mount --rbind /dev "$root/dev"
mount --rbind /sys "$root/sys"
mount -t tmpfs none "$root/tmp"
ip netns add 0
ip netns add 1
ip link add eth0 netns 0 type veth peer name eth0 netns 1
for node in 0 1; do
    ip -n $node address add 10.0.0.$((node + 1))/24 dev eth0
    ip -n $node link set eth0 up
    ip -n $node link set lo up
done

# Usage: on NODE COMMAND...
on() {
    node=$1
    shift
    nsenter --net="/run/netns/$node" chroot --userspec=user:user "$root" env -i -C /opt HOME=/home/user \
        PATH=$venv/bin:/usr/bin:/bin PYTHONPYCACHEPREFIX=/home/user/bytecode CXXFLAGS="${CXXFLAGS-}" \
        timeout 1200 "$@"
}

# Usage: processes NAME
# Those of this pid namespace that run that program of the root.
processes() {
    for process in /proc/[0-9]*; do
        case $(readlink "$process/exe") in "$root"/*/bin/$1) echo "${process#/proc/}" ;; esac
    done 2>/dev/null
}

await_no_daemon() {
    for _ in $(seq 120); do
        [ -n "$(processes colld)$(ls -A "$root"/tmp/colld-embedded-*)" ] || return 0
        sleep 0.5
    done
    fail "a daemon or its socket is left"
}

# Usage: expect_training LOG DAEMONS
expect_training() {
    cat "$1"
    awk '/^step/ { last = $4; if (!first) first = $4 } END { exit !(last && last < 0.8 * first) }' "$1" ||
        fail "the loss has not fallen"
    [ "$(grep -ac 'the job has started a daemon' "$1")" = "$2" ] || fail "expected $2 daemons"
    await_no_daemon
}

on 0 torchrun --nproc-per-node 2 train_transformer.py README.md --steps 20 >"$work/one" 2>&1 || true
expect_training "$work/one" 1
echo "ok: torchrun trains on one node, and leaves no daemon"

# Usage: start_nodes STEPS
start_nodes() {
    for rank in 0 1; do
        on $rank torchrun --nnodes 2 --node-rank $rank --master-addr 10.0.0.1 train_transformer.py \
            README.md --steps "$1" >"$work/node$rank" 2>&1 &
    done
}

start_nodes 20
wait
cat "$work/node0" "$work/node1" >"$work/two"
expect_training "$work/two" 2
echo "ok: torchrun trains on two nodes, and leaves no daemon"

rm "$work/node0"
start_nodes 1000000
until grep -qs '^step 1:' "$work/node0"; do
    kill -0 $! || fail "the job has ended: $(cat "$work/node0" "$work/node1")"
    sleep 0.5
done
socket=$(sed -n 's/.*started a daemon at //p' "$work/node1")
on 1 collctl --socket "$socket" peers | grep '10\.0\.0\.1:' || fail "the daemons are not linked"
[ "$(processes colld | wc -l)" = 2 ] || fail "expected two daemons"
# shellcheck disable=SC2046
kill -KILL $(processes 'python3*') 2>/dev/null || true
wait
await_no_daemon
echo "ok: no daemon is left after SIGKILL to the job"
