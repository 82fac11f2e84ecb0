#!/bin/sh
# Usage: bundle.sh BUILD [cuda]
# The bundle is small, needs only glibc from the host, and works wherever it is unpacked.
set -eu
build=$(cd "$1" && pwd)
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT

test "$(wc -c <"$build/colld-bundle.tar.gz")" -lt 50000000
tar -C "$folder" -xzf "$build/colld-bundle.tar.gz"
ldd "$folder"/colld/bin/coll* "$folder/colld/python/colld/lib/libcolld.so.1" >"$folder/needs"
if grep '=>' "$folder/needs" | grep -v "=> $folder/" |
    grep -vE 'ld-linux|lib(c|m|dl|rt|pthread|resolv)\.so'; then
    echo "^ the bundle lacks these" >&2
    exit 1
fi

"$folder/colld/bin/collctl" bench -n 2 --daemons 2 -b 1M -e 1M -i 1
if [ "${2-}" = cuda ]; then
    LD_LIBRARY_PATH=$build/emulator "$folder/colld/bin/collctl" selftest --quick release parked
    "$folder/colld/bin/collctl" run --nccl -n 1 --daemons 1 -- cat /proc/self/maps |
        grep "$folder/colld/lib/colld/libnccl.so.2" >/dev/null
fi
