#!/bin/sh
# Usage: bundle.sh BUILD ARCHIVE
set -eu
root=$1/bundle/colld
rm -rf "$root"
mkdir -p "$root/include" "$root/share"
cp client/include/colld.h "$root/include"
cp -r "$1/python/site" "$root/python"
rm -r "$root/python/bin"
find "$root/python" -name __pycache__ -prune -exec rm -r {} +
for folder in bin lib; do
    mv "$root/python/colld/$folder" "$root"
    ln -s "../../$folder" "$root/python/colld"
done
glibc=$(sh tools/self-contain.sh "$root")

cp tools/gpu-report/gpu-report "$root/bin"
cp tools/gpu-report/torch_checks.py "$root/share"
ln -s libcolld.so.1 "$root/lib/libcolld.so"
tar -C "$1/bundle" --owner=0 --group=0 -czf "$2" colld
echo "$2: $(($(wc -c <"$2") / 1000000)) MB, for hosts with glibc $glibc or newer"
