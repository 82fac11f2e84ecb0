#!/bin/sh
# Usage: boot.sh MAKE BUILD ROOTS
#
# Boots a copy of a minimal Debian root twice, in a container with a network of its own, and runs
# inside.sh there. The root is kept under ROOTS, with the packages that colld depends on.
. tests/packaging/common.sh
here=tests/packaging/systemd
base=$3/systemd
root=$work/root

skip() {
    echo "SKIPPED: the service under a booted systemd, since $*"
    exit 0
}

# Usage: contain ROOT ARGUMENT...
contain() {
    if [ -d /run/systemd/system ]; then
        timeout 600 systemd-nspawn --quiet --register=no --private-network --console=pipe -D "$@"
    else
        # With no systemd outside, nspawn gets a /run of its own, and stays in this cgroup.
        timeout 600 unshare --mount sh -ec 'mount -t tmpfs tmpfs /run; exec systemd-nspawn --quiet \
            --register=no --keep-unit --private-network --console=pipe -D "$@"' sh "$@"
    fi
}

[ "$(id -u)" = 0 ] || skip "that needs root"
unshare --mount --pid --net --fork true 2>/dev/null || skip "namespaces are not allowed here"
sh tools/packages.sh install roots nspawn
if [ ! -e "$base/etc/machine-id" ]; then
    mkdir -p "$base"
    debootstrap --variant=minbase --include=systemd,systemd-sysv,dbus,sudo,iproute2 \
        "$(. /etc/os-release && echo "$VERSION_CODENAME")" "$base" >/dev/null
fi
contain "$base" true </dev/null 2>"$work/refusal" || skip "systemd-nspawn fails: $(cat "$work/refusal")"

$1 BUILD="$2" deb
package=$(ls -t "$2"/colld_*.deb | head -n 1)
cp /etc/hosts /etc/resolv.conf "$base/etc"
DEBIAN_FRONTEND=noninteractive chroot "$base" apt-get satisfy -qy --no-install-recommends \
    "$(dpkg-deb --field "$package" Depends)" >"$work/apt" 2>&1 || fail "$(cat "$work/apt")"

cp -a --reflink=auto "$base" "$root"
echo node1 >"$root/etc/hostname"
mkdir -p "$root/check/build"
cp "$package" "$root/check/build"
cp $here/inside.sh docs/operating.md docs/runbook.md "$root/check"
cc -O2 -Iclient/include $here/steady.c -L"$2/lib" -lcolld -o "$root/check/steady"

# The package as an earlier release had it, with a settings file that dpkg looks after.
dpkg-deb --raw-extract "$package" "$work/earlier"
sed -i 's/^Version: .*/Version: 0/' "$work/earlier/DEBIAN/control"
echo '# The defaults of an earlier release.' >"$work/earlier/etc/colld/colld.conf"
echo /etc/colld/colld.conf >"$work/earlier/DEBIAN/conffiles"
dpkg-deb -Znone --build "$work/earlier" "$root/check/earlier.deb" >/dev/null

cat >"$root/etc/systemd/system/check.service" <<END
[Unit]
After=multi-user.target
SuccessAction=poweroff
FailureAction=poweroff
[Service]
WorkingDirectory=/check
ExecStart=/bin/sh inside.sh
StandardOutput=truncate:/check/output
END
for boot in first second; do
    echo $boot >"$root/check/boot"
    contain "$root" --boot -- systemd.wants=check.service </dev/null >"$work/console" 2>&1 ||
        fail "the container did not boot: $(tail -n 20 "$work/console")"
    grep -qx "ok: the $boot boot is over" "$root/check/output" || fail "$(tail -n 100 "$root/check/output")"
    grep '^ok: ' "$root/check/output"
done
