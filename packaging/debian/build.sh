#!/bin/sh
# Usage: build.sh STAGE VERSION OUTPUT
#
# Makes a package of STAGE/debian/colld, which `make install` has filled.
set -eu
umask 022
here=$(cd "$(dirname "$0")" && pwd)
root=$1/debian/colld
mkdir "$root/DEBIAN"

library=$(cd "$1" && find debian/colld -name libcolld.so.1)
strip --strip-unneeded "$root"/usr/bin/* "$1/$library"
find "$root" -name libnccl.so.2 -exec strip --strip-unneeded {} +
gzip -9n "$root"/usr/share/man/man*/*
install -m 755 "$here/preinst" "$here/postinst" "$here/prerm" "$here/postrm" "$root/DEBIAN"
# postinst makes it. As a file of the package, dpkg would ask about it at an upgrade.
rm "$root/etc/colld/colld.conf"
echo 'activate-noawait ldconfig' >"$root/DEBIAN/triggers"
echo "libcolld 1 colld (>= $2)" >"$root/DEBIAN/shlibs"
(cd "$root" && find usr -type f -exec md5sum {} + | sort -k 2 >DEBIAN/md5sums)

# dpkg-shlibdeps wants to be in a source package.
printf 'Source: colld\n\nPackage: colld\nArchitecture: any\n' >"$1/debian/control"
depends=$(cd "$1" && dpkg-shlibdeps -O -xcolld debian/colld/usr/bin/* "$library")
sed -e "s/@VERSION@/$2/" \
    -e "s/@ARCHITECTURE@/$(dpkg --print-architecture)/" \
    -e "s/@MAINTAINER@/${DEBFULLNAME:-Local build} <${DEBEMAIL:-root@localhost}>/" \
    -e "s/@SIZE@/$(du -sk --apparent-size "$root" | cut -f 1)/" \
    -e "s/@DEPENDS@/${depends#shlibs:Depends=}/" "$here/control.in" >"$root/DEBIAN/control"
dpkg-deb --root-owner-group --build "$root" "$3"
