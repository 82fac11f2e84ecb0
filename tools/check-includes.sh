#!/bin/sh
# Includes point one way; docs/design.md has the picture.
cd "$(dirname "$0")/.." || exit 1
status=0

includes() {
    grep -rnE '^ *# *include *[<"]' --include='*.[ch]' --include='*.cu' --include='*.cc' \
        --include='*.cpp' "$@"
}

# Usage: forbid PATTERN FOLDER...
forbid() {
    pattern=$1
    shift
    if includes "$@" | grep -E "include *[<\"]($pattern)"; then
        echo "^ $* may not include that" >&2
        status=1
    fi
}

# Usage: layer FOLDER PATTERN
# Within daemon/, the folder may include only itself and the folders that match.
layers=
layer() {
    layers="$layers $1"
    if includes "$1" | grep '"daemon/' | grep -vE "\"($1|daemon/($2))/"; then
        echo "^ $1 may include only daemon/($2)" >&2
        status=1
    fi
}

seams='base|algo|seam'
core="$seams|exec|core"
layer daemon/base base
layer daemon/algo base
layer daemon/config 'base|algo'
layer daemon/forming 'base|algo'
layer daemon/seam 'base|algo'
layer daemon/exec "$seams"
layer daemon/core "$seams|exec"
layer daemon/diagnosis "$core"
layer daemon/loop "$core"
layer daemon/net "$seams|loop"
layer daemon/link "$core|loop|net"
layer daemon/device "$core|loop"
context="$core|config|loop|link|forming|context"
layer daemon/context "$context"
layer daemon/clients "$context"
layer daemon/inspect "$context|diagnosis"
layer daemon/api "$context|diagnosis|clients|inspect"
layer daemon/process '[a-z]+'
for folder in daemon/*/; do
    case "$layers " in
    *" ${folder%/} "*) ;;
    *) echo "$folder has no place in $0" >&2 && status=1 ;;
    esac
done

# These are told the time and do no I/O, so that the simulator can run them.
forbid 'uv\.h|grpc/|cuda|nccl|ucp/|openssl/|proto/cuda/|proto/rpc/rpc\.h|proto/support/clock\.h' \
    daemon/algo daemon/forming daemon/seam daemon/exec daemon/core daemon/diagnosis
forbid 'uv\.h|proto/rpc/' client daemon/base
forbid 'daemon/' client proto
forbid 'client/([a-z_]*\.h|board/|cuda/)' client/nccl
layer tools 'base|algo|config'
forbid 'client/|tools/|tests/' daemon proto
forbid 'tests/' client tools
forbid 'grpc/' client daemon tools tests proto/*.[ch] proto/support proto/cuda
exit $status
