#!/bin/sh
# Usage: bundle.sh BUILD ARCHIVE
# The C library stays the host's, because the host's CUDA driver is loaded into the same process.
set -eu
root=$1/bundle/colld
rm -rf "$root"
mkdir -p "$root/bin" "$root/lib" "$root/include" "$root/licenses" "$root/share"
cp "$1/bin/colld" "$1/bin/collctl" "$root/bin"
cp client/include/colld.h "$root/include"

libraries=$(ldd "$1/bin/colld" "$1/bin/collctl" | awk '$2 == "=>" { print $3 }' | sort -u |
    grep -vE '/(ld-linux[^/]*|lib(c|m|dl|rt|pthread|resolv)\.so\.[0-9]+)$')
for library in $libraries; do
    cp -L "$library" "$root/lib"
    package=$(dpkg-query -S "*/$(basename "$library")" 2>/dev/null | sed 's/:.*//; q')
    if [ -f "/usr/share/doc/$package/copyright" ]; then
        cp "/usr/share/doc/$package/copyright" "$root/licenses/$package"
    fi
done

strip --strip-debug "$root"/bin/* "$root/lib/libcolld.so.1"
patchelf --set-rpath '$ORIGIN/../lib' "$root"/bin/* "$root"/lib/*
if [ -f "$1/lib/colld/libnccl.so.2" ]; then
    mkdir "$root/lib/colld"
    strip --strip-debug -o "$root/lib/colld/libnccl.so.2" "$1/lib/colld/libnccl.so.2"
fi
cp tools/gpu-report/gpu-report "$root/bin"
cp tools/gpu-report/torch_checks.py "$root/share"
cp -r "$1/python/site" "$root/python"
find "$root/python" -name __pycache__ -prune -exec rm -r {} +
cp "$root/lib/libcolld.so.1" "$root/python/colld"
patchelf --set-rpath '$ORIGIN/../../lib' "$root/python/colld/libcolld.so.1"
ln -s libcolld.so.1 "$root/lib/libcolld.so"
tar -C "$1/bundle" --owner=0 --group=0 -czf "$2" colld

glibc=$(objdump -T "$root"/bin/coll* "$root"/lib/* | grep -oE 'GLIBC_2\.[0-9]+' | sort -uV | tail -n 1)
echo "$2: $(($(wc -c <"$2") / 1000000)) MB, for hosts with glibc ${glibc#GLIBC_} or newer"
