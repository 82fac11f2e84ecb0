#!/bin/sh
# Usage: commands.sh COLLCTL
#
# Prints each command's own help, as the body of a manual page's section.
set -eu
"$1" --help | sed -n 's/^  \([a-z][a-z-]*\)  */\1 /p' | while read -r command summary; do
    printf '.SS %s\n%s\n' "$command" "$summary"
    help=$("$1" "$command" --help 2>/dev/null </dev/null) || continue
    printf '.PP\n.nf\n'
    printf '%s\n' "$help" | sed -e 's/\\/\\e/g' -e 's/-/\\-/g' -e "s/^[.']/\\\\\\&&/"
    printf '.fi\n'
done
