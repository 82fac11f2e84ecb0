#!/bin/sh
# Usage: build-release.sh COMMIT FOLDER [CUDA_HOME]
#
# Unpacks a commit in FOLDER, and builds it with its own Makefile and packages.
set -eu
commit=$1
folder=$2
cuda=${3-}
if ! git cat-file -e "$commit^{commit}" 2>/dev/null; then
    echo "The last release, commit $commit, is not in this checkout's history." >&2
    echo "In a shallow clone, run: git fetch --unshallow" >&2
    exit 1
fi
echo "Building the last release in $folder"
rm -rf "$folder"
mkdir -p "$folder"
git archive "$commit" | tar -x -C "$folder"
cd "$folder"
sh tools/packages.sh install build
# What was passed to the outer make is not for this one.
env -u MAKEFLAGS make -j"$(nproc)" BUILD=build CFLAGS=-O0 SANITIZE= WERROR= CUDA_HOME="$cuda" \
    CUDA_BUILD=build/cuda CUDA_ARCHS=75 all ${cuda:+emulator} >build.log 2>&1 ||
    { tail -n 40 build.log >&2; exit 1; }
