#!/bin/sh
# Usage: self-contain.sh FOLDER
#
# Copies the libraries that FOLDER/bin and FOLDER/lib need into FOLDER/lib, and their licences into
# FOLDER/licenses. Prints the oldest glibc that the result runs on. The C library stays the host's,
# because the host's CUDA driver is loaded into the same process.
set -eu
root=$(cd "$1" && pwd -P)
mkdir -p "$root/licenses"

field() {
    sed -n "s/^ *\"$1\": \"\(.*\)\",\{0,1\}\$/\1/p" "$2" | head -n 1
}

# Usage: add_licence FILE NAME
# licenses/INDEX gets a line for the library: its name, its licence's place, and where it came from.
add_licence() {
    prefix=${1%/lib/*}
    if [ -d "$prefix/conda-meta" ]; then
        record=$(grep -lF "\"${1#"$prefix"/}\"" "$prefix"/conda-meta/*.json | head -n 1)
        package=$(field name "$record")
        origin="conda-forge's $(basename "$record" .json)"
        licence=$(field extracted_package_dir "$record")/info/licenses
        [ -e "$licence" ] || licence=$(field extracted_package_dir "$record")/share/licenses
    else
        package=$(dpkg-query -S "*/${1##*/}" 2>/dev/null | sed 's/:.*//; q')
        origin="the system's $package"
        licence=/usr/share/doc/$package/copyright
    fi
    [ -e "$licence" ] || { echo "found no licence for $1, from $origin" >&2; exit 1; }
    [ -e "$root/licenses/$package" ] || cp -RL "$licence" "$root/licenses/$package"
    echo "$2 $package $origin" >>"$root/licenses/INDEX"
}

ldd "$root"/bin/* | sed -n 's/^\t\([^ ]*\) => \(.*\) (0x.*/\1 \2/p' | sort -uk 1,1 |
    grep -vE '^(.*ld-linux[^ ]*|lib(c|m|dl|rt|util|pthread|resolv|colld)\.so\.[0-9]+) ' |
    while read -r name file; do
        cp -L "$file" "$root/lib/$name"
        strip --strip-debug "$root/lib/$name"
        add_licence "$(realpath "$file")" "$name"
    done

# Unlike a run path, this kind comes before LD_LIBRARY_PATH, which may have other versions.
patchelf --force-rpath --set-rpath '$ORIGIN/../lib' "$root"/bin/* "$root"/lib/*.so*
[ ! -d "$root/lib/colld" ] || patchelf --force-rpath --set-rpath '$ORIGIN/..' "$root"/lib/colld/*

find "$root/bin" "$root/lib" -type f -exec objdump -p {} + | grep -oE 'GLIBC_2\.[0-9]+' | sort -uV |
    sed -n '$s/GLIBC_//p'
