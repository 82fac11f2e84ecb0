#!/bin/sh
# Runs as root in boot.sh's container, which is node1. The commands of the guide and the runbook come
# out of those documents. node2 and node3 are daemons in network namespaces.
set -eu
export DEBIAN_FRONTEND=noninteractive
trap '[ $? = 0 ] || journalctl --no-pager -n 40 -u colld' EXIT

fail() {
    echo "FAILED: $*"
    exit 1
}

# Usage: await COMMAND
await() {
    for _ in $(seq 600); do
        ! eval "$1" >/dev/null 2>&1 || return 0
        sleep 0.1
    done
    fail "waited for: $1"
}

# Usage: follow DOCUMENT HEADING N
# Runs the Nth block of shell commands under that heading.
follow() {
    commands=$(awk -v heading="## $2" -v n="$3" '/^## / { here = $0 == heading }
        /^```/ { inside = here && $0 == "```sh" && --n == 0; next } inside' "$1.md")
    [ -n "$commands" ] || fail "$1.md has no block $3 under \"$2\""
    sh -exc "$commands" </dev/null
}

service() { systemctl show --value --property="$1" colld.service; }
status() { collctl status --json | sed -n "s/^  \"$1\": \"*\([^\",]*\).*/\1/p"; }
socket_of() { [ "$1" = node1 ] && echo /run/colld/colld.sock || echo "/run/$1.sock"; }
milliseconds() { date +%s%3N; }

# Usage: start_job NAME HOST HOST
# Each rank is an ordinary user's, and leaves its exit status in NAME.RANK.
start_job() {
    rank=0
    for host in "$2" "$3"; do
        (
            set +e
            COLLD_SOCKET=$(socket_of "$host") COLLD_GROUP=$1 COLLD_RANK=$rank COLLD_SIZE=2 COLLD_COORDINATOR=${4-} \
                setpriv --reuid nobody ./steady "$1" >>"$1.calls" 2>>"$1.errors"
            echo $? >"$1.$rank"
        ) &
        rank=1
    done
    goes_on "$1"
}

goes_on() {
    calls=$(cat "$1.calls" 2>/dev/null | wc -l)
    await "[ \$(wc -l <$1.calls) -gt $((calls + 3)) ] || [ -s $1.errors ]"
    [ ! -s "$1.errors" ] || fail "job $1 has ended: $(cat "$1.errors")"
}

end_job() {
    goes_on "$1"
    touch "$1.stop"
    await "[ -s $1.0 ] && [ -s $1.1 ]"
    [ "$(cat "$1.0" "$1.1" | xargs)" = "0 0" ] || fail "job $1 has failed: $(cat "$1.errors")"
}

add_host() {
    ip netns add "node$1"
    ip link add "to$1" master hub up type veth peer eth0 netns "node$1"
    ip -n "node$1" address add "192.0.2.$1/24" dev eth0
    ip -n "node$1" link set eth0 up
    ip -n "node$1" link set lo up
    echo "192.0.2.$1 node$1" >>/etc/hosts
    cp "certs/node$1.pem" "certs/node$1.key" /run
    ip netns exec "node$1" colld --socket "/run/node$1.sock" --listen "192.0.2.$1" --tls-ca certs/ca.pem \
        --tls-cert "/run/node$1.pem" --tls-key "/run/node$1.key" 2>"node$1.log" &
    await "[ -S /run/node$1.sock ]"
}

install_and_remove() {
    for time in first again; do
        dpkg -i build/colld_*.deb
        [ "$(status pid)" = "$(service MainPID)" ] || fail "the service has not started ($time)"
        dpkg --remove colld
        [ "$(service ActiveState)" = inactive ] || fail "the service has outlived the package"
    done
    dpkg --purge colld
    [ ! -e /etc/colld ] && [ ! -e /var/lib/colld ] || fail "purging has left files"
    echo "ok: the package starts the service, also after a removal, and purging leaves nothing"
}

make_a_cluster() {
    dpkg -i earlier.deb
    echo 'drain_timeout = 7s' >>/etc/colld/colld.conf
    ip link add hub up type bridge
    ip address add 192.0.2.1/24 dev hub
    printf '127.0.0.1 localhost\n192.0.2.1 node1\n' >/etc/hosts
    follow operating 'Make a cluster' 1
    follow operating 'Make a cluster' 2
    collctl certs certs node3
    add_host 2
    add_host 3
    follow operating 'Share it between users' 1
    await "journalctl -u colld | grep 'user_max_memory.root is now 50%'"
    echo "ok: the guide makes a cluster with TLS, and changes quotas"
}

upgrade() {
    start_job local node1 node1
    start_job wide node1 node2 node1
    pid=$(service MainPID)
    follow runbook Upgrade 1 >upgrade.out 2>&1 || fail "$(cat upgrade.out)"
    grep '^upgraded from' upgrade.out || fail "$(cat upgrade.out)"
    [ "$(service MainPID)" = "$pid" ] && [ "$(readlink "/proc/$pid/exe")" = /usr/bin/colld ] ||
        fail "the daemon is not the new binary under the old pid"
    grep -qx 'drain_timeout = 7s' /etc/colld/colld.conf || fail "the edited settings are gone"
    end_job local
    end_job wide
    echo "ok: an upgrade asks nothing, and jobs on one and two hosts go on: $(grep -o 'a pause.*' upgrade.out)"
}

revoke_a_key() {
    start_job robbed node1 node2 node1
    start_job spared node1 node3 node1
    follow runbook 'A stolen key' 1
    start=$(milliseconds)
    follow runbook 'A stolen key' 2
    await "[ -s robbed.0 ]"
    took=$(($(milliseconds) - start))
    grep revoked robbed.errors || fail "the job has ended with: $(cat robbed.errors)"
    ! follow runbook 'A stolen key' 3 >ping.out 2>&1 && grep revoked ping.out || fail "$(cat ping.out)"
    end_job spared
    follow runbook 'A stolen key' 4
    cp certs/node2.pem certs/node2.key /run
    await "grep 'read the certificates again' node2.log"
    start_job restored node1 node2 node1
    end_job restored
    echo "ok: a revoked host's job failed $took ms after the list was installed, and another went on"
}

outlast_faults() {
    echo 'workers = many' >/etc/colld/conf.d/z.conf
    ! systemctl reload colld || fail "a reload has taken a mistake"
    ! systemctl restart colld || fail "a start has taken a mistake"
    [ "$(service ExecMainStatus) $(service SubState)" = "2 failed" ] || fail "a mistake is retried"

    echo 'listen = 192.0.2.9' >/etc/colld/conf.d/z.conf
    ! systemctl restart colld || fail "it listens on an address that is not there"
    timeout 20 collctl >/dev/null 2>&1 & # a waiting client must not hurry the restarts
    await "[ \$(service NRestarts) -gt $(service StartLimitBurst) ]"
    ip address add 192.0.2.9/24 dev hub
    await "systemctl is-active colld"
    rm /etc/colld/conf.d/z.conf
    systemctl restart colld
    echo "ok: a mistake in the settings is not retried, and an address that comes late is waited for"
}

take_the_host_out() {
    start_job last node1 node3 node1
    follow runbook 'Take a host out' 1 >out.out 2>&1 &
    operator=$!
    await "grep 'has 1 rank left' out.out"
    ! COLLD_GROUP=new COLLD_RANK=0 COLLD_SIZE=1 ./steady last 2>new.errors >/dev/null &&
        grep 'takes no new jobs' new.errors || fail "a new job: $(cat new.errors)"
    end_job last
    wait $operator && grep 'broke 0 groups' out.out || fail "$(cat out.out)"
    dpkg -i build/colld_*.deb
    ! systemctl is-active colld.socket colld.service || fail "an upgrade has started a stopped host"
    echo "ok: a host goes out after its job, and an upgrade leaves it stopped"
}

bring_the_host_back() {
    [ "$(service ActiveState)" = active ] || fail "the service has not started at boot"
    [ "$(status state)" = DAEMON_STATE_CORDONED ] || fail "the reboot has ended the cordon"
    follow runbook 'Take a host out' 2
    start_job back node1 node1
    end_job back
    echo "ok: the cordon outlasts a reboot, and the host comes back"
}

if [ "$(cat boot)" = first ]; then
    install_and_remove
    make_a_cluster
    upgrade
    revoke_a_key
    outlast_faults
    take_the_host_out
else
    bring_the_host_back
fi
echo "ok: the $(cat boot) boot is over"
