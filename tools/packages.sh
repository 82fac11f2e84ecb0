#!/bin/sh
# Usage: packages.sh check|install SET...
#
# "check" names the Debian packages that are missing, and fails. "install" installs them.
# Each line of tools/packages.txt is: SET PACKAGE and a command that succeeds if it is present.
set -eu
mode=$1
shift
sets=" $* "
case $sets in *" build "*) sets=" library$sets" ;; esac
# A conda compiler cannot use Debian's packages. What only some tests need is then done without.
conda=
case $(command -v cc) in "${CONDA_PREFIX:-none}"/*) conda=yes ;; esac
missing=
while read -r set package probe; do
    [ -z "$conda" ] || [ "$set" != test ] || continue
    case $sets in
    *" $set "*) sh -c "$probe" </dev/null >/dev/null 2>&1 || missing="$missing $package" ;;
    esac
done <"$(dirname "$0")/packages.txt"
[ -n "$missing" ] || exit 0

if [ "$mode" = check ] || [ -n "$conda" ] || ! command -v apt-get >/dev/null ||
    { [ "$(id -u)" != 0 ] && ! command -v sudo >/dev/null; }; then
    echo "Missing:$missing" >&2
    echo "On Debian or Ubuntu: sudo apt-get install$missing" >&2
    echo "On another Linux, or without root, environment.yml has what the build needs." >&2
    exit 1
fi
sudo=
[ "$(id -u)" = 0 ] || sudo=sudo
echo "Installing what is missing${sudo:+, with sudo}:$missing"
$sudo apt-get update -q || echo "apt-get update failed; trying with the lists at hand" >&2
# shellcheck disable=SC2086
$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qy --no-install-recommends $missing
