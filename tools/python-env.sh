#!/bin/sh
# Usage: python-env.sh FOLDER REQUIREMENT...
#
# Makes sure that FOLDER is a virtual environment with those packages. Once it is, this costs nothing.
set -eu
folder=$1
shift
mkdir -p "$(dirname "$folder")"
exec 9>"$folder.lock"
flock 9
"$folder/bin/python" -c '' 2>/dev/null || rm -f "$folder/requirements"
[ "$(cat "$folder/requirements" 2>/dev/null)" != "$*" ] || exit 0

echo "Installing into $folder: $*"
"${PYTHON:-python3}" -m venv "$folder"
"$folder/bin/python" -m pip install --quiet --no-compile "$@"
echo "$*" >"$folder/requirements"
