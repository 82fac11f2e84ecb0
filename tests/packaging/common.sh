# Shared by the scripts here, which run from the repository's root.
set -eu
unset COLLD_SOCKET LD_LIBRARY_PATH DESTDIR PREFIX
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'exit 1' INT TERM

fail() {
    echo "FAILED: $*" >&2
    exit 1
}

# Usage: run_example PREFIX
# Builds a program as a user would, away from the checkout, and runs it over two daemons.
run_example() {
    cp client/examples/all_reduce.c "$work"
    (
        cd "$work"
        # shellcheck disable=SC2046
        cc all_reduce.c -o all_reduce $(pkg-config --cflags --libs colld)
        for program in ./all_reduce "$1/bin/collctl"; do
            ldd "$program" | grep -q "libcolld.so.1 => $1/" || fail "$program uses another libcolld"
        done
        timeout 60 "$1/bin/collctl" run -n 4 --daemons 2 -- ./all_reduce >sums
        [ "$(grep -c 'the sum is 4$' sums)" = 4 ] || fail "wrong sums: $(cat sums)"
    )
    echo "ok: a program built with pkg-config runs over two daemons from $1"
}
