#!/bin/sh
# Usage: check-kernels.sh FOLDER
# Fails unless every GPU kernel in FOLDER/kernels.fatbin, on every architecture, stays in registers,
# and loads and stores 16 bytes at a time.
set -eu

if grep 'bytes stack frame' "$1/ptxas.log" |
    grep -v ' 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads'; then
    echo "^ a kernel uses the stack; see $1/ptxas.log" >&2
    exit 1
fi

cuobjdump -sass "$1/kernels.fatbin" | awk -v compiled="$(grep -c 'bytes stack frame' "$1/ptxas.log")" '
    /code for sm_/ { arch = $NF }
    /Function :/ { kernel = $NF " on " arch; kernels[kernel]; count++ }
    / LDG\.E[.A-Z]*\.128/ { loads[kernel]++ }
    / STG\.E[.A-Z]*\.128/ { stores[kernel]++ }
    / (LDL|STL)[. ]/ { local[kernel]++ }
    END {
        for (kernel in kernels)
            if (!loads[kernel] || !stores[kernel] || local[kernel]) {
                printf "%s: %d 16-byte loads, %d 16-byte stores, %d local accesses\n",
                       kernel, loads[kernel], stores[kernel], local[kernel]
                bad++
            }
        printf "%d of %d kernels have 16-byte loads and stores and no spills\n", count - bad, compiled
        exit bad || !count || count != compiled
    }'
