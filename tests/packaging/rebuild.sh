#!/bin/sh
# Usage: rebuild.sh MAKE
#
# `make test` installs UCX's headers, which `make demo` has built without.
. tests/packaging/common.sh
make="$1 --no-print-directory BUILD=$work/build CPPFLAGS=-I$work $work/build/obj/proto/support/text.o"
header=$work/ucp/api/ucp.h

mkdir -p "${header%/*}"
echo '#error absent' >"$header"
$make | grep 'CC  proto/support/text.c' >/dev/null || fail "nothing was built"
! $make | grep 'CC  proto/support/text.c' >/dev/null || fail "an unchanged tree was built again"
: >"$header"
$make | grep 'CC  proto/support/text.c' >/dev/null || fail "a new package did not lead to a new build"
echo "ok: the build follows the optional packages"
