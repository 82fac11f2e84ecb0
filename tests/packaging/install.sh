#!/bin/sh
# Usage: install.sh MAKE BUILD
. tests/packaging/common.sh
make="$1 -s --no-print-directory BUILD=$2"
prefix=$work/prefix
config=$prefix/etc/colld/colld.conf

check_units() {
    if ! command -v systemd-analyze >/dev/null; then
        echo "SKIPPED: the units, since systemd-analyze is missing"
        return
    fi
    units=$prefix/lib/systemd/system
    complaints=$(systemd-analyze verify --man=no "$units"/colld* 2>&1) ||
        fail "systemd-analyze verify: $complaints"
    ! echo "$complaints" | grep colld || fail "systemd-analyze verify has warnings"
    systemd-analyze security --offline=true --threshold=25 "$units/colld.service" >"$work/score" ||
        fail "the service is too exposed: $(cat "$work/score")"
    mkdir -p "$work/root/etc"
    systemd-sysusers --root="$work/root" --dry-run "$prefix/lib/sysusers.d/colld.conf" 2>&1 |
        grep -q "user 'colld'" || fail "the sysusers entry makes no user"
    echo "ok: the units verify; $(grep -o 'exposure level.*: [0-9.]*' "$work/score")"
}

check_manuals() {
    for key in $("$prefix/bin/colld" --check | cut -d ' ' -f 1); do
        grep -q "fB$key.fP = " "$prefix/share/man/man5/colld.conf.5" || fail "no manual for $key"
        grep -q "^#$key =" "$config" || fail "$key is not in colld.conf"
    done
    for command in $("$prefix/bin/collctl" --help | sed -n 's/^  \([a-z-]*\) .*/\1/p'); do
        sed -n "/^.SS $command\$/,/^.S[SH] /p" "$prefix/share/man/man1/collctl.1" >"$work/section"
        grep -q "^.SY \"collctl $command\"" "$work/section" && grep -qx .EX "$work/section" ||
            fail "collctl.1 has no synopsis or no example for $command"
    done
    ! grep -rIE '@[A-Z]+@' "$prefix" || fail "a template was not filled in"
    echo "ok: the manual covers every setting and command"
}

check_manifest() {
    "$prefix/bin/collctl" certs "$work/tls" node >/dev/null
    for address in 192.0.2.1 2001:db8::1; do
        sed -n 's/^ *- \(--.*\)/\1/p' configs/kubernetes.yaml |
            sed "s|\$(NODE_IP)|$address|; s|\$(NODE_NAME)|node|; s|/etc/colld|$work|; s|/run/colld|$work|" |
            xargs "$prefix/bin/colld" --check | grep -qx "listen = $address" ||
            fail "the Kubernetes manifest does not suit $address"
    done
}

# Usage: completes EXPECTED FUNCTION WORD...
completes() {
    expected=$1
    shift
    got=$(PATH=$prefix/bin:$PATH bash -c '. "$0"; COMP_WORDS=("${@:2}"); COMP_CWORD=$(($# - 2))
        "$1" "$2"; echo "${COMPREPLY[*]}"' "$prefix/share/bash-completion/completions/collctl" "$@")
    [ "$got" = "$expected" ] || fail "\"$*\" completes to \"$got\""
}

$make install PREFIX="$prefix" >/dev/null
PKG_CONFIG_PATH=$prefix/lib/pkgconfig run_example "$prefix"
check_units
check_manuals
check_manifest
completes drain _collctl collctl --socket x dra
completes --daemons _collctl collctl run --daemon
completes --peer-timeout _colld colld --peer-t
"$prefix/bin/colld" --check --config "$prefix/share/colld/cluster.conf" \
    --insecure --tls-ca= --tls-cert= --tls-key= --tls-crl= | grep -q '^drain_timeout = 1m' ||
    fail "the cluster example is not valid"
protoc --c_out="$work" -I "$prefix/share/colld" proto/control.proto proto/collective.proto

echo 'workers = 3' >>"$config"
$make install PREFIX="$prefix" >/dev/null
$make uninstall PREFIX="$prefix"
grep -q '^workers = 3' "$config" || fail "an edited configuration file was lost"
[ "$(find "$prefix" ! -type d)" = "$config" ] || fail "left: $(find "$prefix" ! -type d)"

$make install DESTDIR="$work/a stage" PREFIX=/usr >/dev/null
[ -f "$work/a stage/etc/colld/colld.conf" ] || fail "/usr has its settings outside /etc"
! grep -rI "$work" "$work/a stage" || fail "DESTDIR shows in an installed file"
$make uninstall DESTDIR="$work/a stage" PREFIX=/usr
[ -z "$(find "$work/a stage" ! -type d)" ] || fail "left: $(find "$work/a stage" ! -type d)"
echo "ok: uninstall removes everything but an edited configuration file"
