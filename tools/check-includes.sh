#!/bin/sh
# Includes point one way; docs/design.md has the picture.
cd "$(dirname "$0")/.." || exit 1
status=0

# Usage: forbid PATTERN FOLDER...
forbid() {
    pattern=$1
    shift
    if grep -rnE "^ *# *include *[<\"]($pattern)" --include='*.[ch]' --include='*.cu' \
        --include='*.cc' --include='*.cpp' "$@"; then
        echo "^ $* may not include that" >&2
        status=1
    fi
}

outer='daemon/(loop|net|link|device|service)/|daemon/[a-z_]*\.h'
io='uv\.h|grpc/|cuda|nccl|ucp/|openssl/|proto/rpc/|proto/clock\.h'
forbid "daemon/(algo|core)/|$outer|$io" daemon/base
forbid "daemon/core/|$outer|$io" daemon/algo
forbid "daemon/diagnosis/|$outer|$io" daemon/core
forbid "$outer|$io" daemon/diagnosis
forbid 'daemon/(link|device|service)/' daemon/loop daemon/net
forbid 'daemon/(device|service)/' daemon/link
forbid 'daemon/(link|service)/' daemon/device
forbid 'daemon/(link|device)/' daemon/service
forbid 'daemon/' client proto
forbid 'daemon/([d-z]|api|cl|cont|core)' tools
forbid 'client/|tools/|tests/' daemon proto
forbid 'tests/' client tools
forbid 'uv\.h|proto/rpc/' client
forbid 'grpc/' client daemon tools tests proto/*.[ch]
exit $status
