#!/bin/sh
# Usage: python-source.sh SOURCE...
# pip builds and installs each source, such as the sdist or a git URL, and the result is enough to run.
. tests/packaging/common.sh
unset MAKEFLAGS PYTHONPATH
for source in "$@"; do
    python3 -m venv --clear "$work/venv"
    # Optimised code and GPU kernels would only make it take minutes longer.
    CUDA_HOME='' CFLAGS=-O0 "$work/venv/bin/pip" install --quiet --no-cache-dir "$source"
    sums=$(cd "$work" && venv/bin/collctl run -n 2 --daemons 2 -- venv/bin/python -c \
        'import colld, os; os.write(1, b"%d" % colld.join_env().all_reduce([2])[0])')
    [ "$sums" = 44 ] || fail "wrong sums from $source: $sums"
    cmp client/include/colld.h "$work"/venv/lib/python*/site-packages/colld/pytorch/native/colld.h
    echo "ok: pip installs $source"
done
