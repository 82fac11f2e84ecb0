#!/bin/sh
# Usage: wheel-contents.sh WHEEL SYSROOT
# The wheel's programs need nothing but glibc, run on the oldest that its tag names, and have licences.
. tests/packaging/common.sh
python3 -m zipfile -e "$1" "$work"
package=$work/colld
chmod +x "$package"/bin/*

case $1 in *-manylinux_2_28_*) ;; *) fail "$1 is not tagged for glibc 2.28" ;; esac
if find "$package/bin" "$package/lib" -type f -exec ldd {} + | grep '=>' | grep -v "=> $package/" |
    grep -vE 'ld-linux|lib(c|m|dl|rt|util|pthread|resolv)\.so'; then
    fail "the wheel lacks the libraries above"
fi
for library in "$package"/lib/*.so*; do
    name=${library##*/}
    licence=$(awk -v name="$name" '$1 == name { print $2 }' "$package/licenses/INDEX")
    [ "$name" = libcolld.so.1 ] || [ -n "$(find "$package/licenses/${licence:-none}" -type f)" ] ||
        fail "$name has no licence"
done

# The sysroot has a real glibc 2.28.
loader=$(echo "$2"/lib64/ld-linux*.so.?)
mkdir "$work/old"
for program in colld collctl; do
    patchelf --set-interpreter "$loader" --force-rpath --set-rpath "$package/lib:$2/lib64" \
        --output "$work/old/$program" "$package/bin/$program"
done
"$loader" --list "$work/old/colld" | grep -q "libc.so.6 => $2/" || fail "the old glibc is not used"
"$work/old/collctl" bench -n 4 --daemons 2 -b 1M -e 1M -i 1
echo "ok: the wheel is self-contained, has its licences, and runs on glibc 2.28"
