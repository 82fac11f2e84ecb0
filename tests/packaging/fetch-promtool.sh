#!/bin/sh
# Usage: fetch-promtool.sh FOLDER
. tests/packaging/common.sh
(cd "$work" && apt-get download -qq -o APT::Sandbox::User="$(id -un)" prometheus)
dpkg-deb --fsys-tarfile "$work"/prometheus_*.deb | tar -x -C "$work" ./usr/bin/promtool
mkdir -p "$1"
mv "$work/usr/bin/promtool" "$1"
