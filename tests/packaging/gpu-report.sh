#!/bin/sh
# Usage: gpu-report.sh BUILD PYTHON
# Rehearses the bundle's gpu-report on the emulator, so that a run on real GPUs is not lost to a typo.
set -eu
build=$(cd "$1" && pwd)
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
chmod 755 "$folder" # a part runs as another user
tar -C "$folder" -xzf "$build/colld-bundle.tar.gz"
cp -r "$build/emulator" "$folder"
cp tests/emulator/nvidia-cuda-mps-control "$folder/emulator"

PATH=$folder/emulator:$PATH PYTHON=$2 EMULATOR_GPUS=2 GLOO_SOCKET_IFNAME=lo OMP_NUM_THREADS=1 \
    LD_LIBRARY_PATH=$folder/emulator LD_PRELOAD=$folder/emulator/libcudart.so.13 \
    "$folder/colld/bin/gpu-report" --rehearse "$folder/report"
if grep -q '^left out' "$folder/report"; then
    echo "SKIPPED a part of gpu-report's rehearsal"
fi
grep -q '^=== 0 steps failed' "$folder/report"
