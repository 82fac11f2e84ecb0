#!/bin/sh
# Usage: demo.sh bookworm|trixie|conda ROOTS
#
# Runs `make demo` on the last commit as an ordinary user, in a minimal Debian root under ROOTS. The
# user has make and sudo, or for "conda" only micromamba. A root is kept with what was installed in
# it; delete it to start from nothing.
set -eu
root=$2/$1
home=/home/user
demo='make demo WERROR=1'
[ "$(id -u)" = 0 ] || { echo "debootstrap and chroot need root" >&2; exit 1; }

if [ ! -e "$root$home" ]; then
    mkdir -p "$root"
    case $1 in
    conda) debootstrap --variant=minbase bookworm "$root" ;;
    *) debootstrap --variant=minbase --include=make,sudo "$1" "$root" ;;
    esac
    [ "$1" = conda ] || echo 'user ALL=(ALL) NOPASSWD: ALL' >"$root/etc/sudoers.d/user"
    chroot "$root" useradd --create-home user
fi
cp /etc/hosts /etc/resolv.conf "$root/etc"

if [ "$1" = conda ]; then
    install "$(command -v micromamba)" "$root/usr/local/bin"
    install -D -m 644 "${SSL_CERT_FILE:-/etc/ssl/certs/ca-certificates.crt}" \
        "$root/etc/ssl/certs/ca-certificates.crt"
    demo="{ cmp -s environment.yml ~/installed.yml || micromamba create -qy -f environment.yml; } &&
        cp environment.yml ~/installed.yml && micromamba run -n colld $demo"
fi

rm -rf "$root$home/colld"
git archive --prefix=colld/ HEAD | chroot --userspec=user:user "$root" tar -x -C $home

# The mounts, and any process that is left, end with the namespaces.
unshare --mount --pid --fork --kill-child sh -ec '
    mount -t proc proc "$1/proc"
    mount --rbind /dev "$1/dev"
    mount --rbind /sys "$1/sys"
    chroot --userspec=user:user "$1" env -i -C "$2/colld" HOME="$2" \
        PATH=/usr/local/bin:/usr/bin:/bin sh -c "$3"' sh "$root" $home "$demo"
echo "ok: make demo works in $1"
