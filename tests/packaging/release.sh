#!/bin/sh
# Usage: release.sh MAKE
#
# Installs the last commit from a clone, and from its package. The package is only unpacked, so that
# the system stays as it is.
. tests/packaging/common.sh

git clone -q "file://$PWD" "$work/clone"
$1 -C "$work/clone" BUILD=build install PREFIX="$work/prefix" >/dev/null
$1 -C "$work/clone" BUILD=build deb
dpkg-deb --extract "$work"/clone/build/colld_*.deb "$work/root"
rm -rf "$work/clone"

(PKG_CONFIG_PATH=$work/prefix/lib/pkgconfig run_example "$work/prefix")

libdir=$work/root/usr/lib/$(dpkg-architecture -qDEB_HOST_MULTIARCH)
export PKG_CONFIG_PATH="$libdir/pkgconfig" PKG_CONFIG_SYSROOT_DIR="$work/root"
export LD_LIBRARY_PATH="$libdir"
run_example "$work/root/usr"
