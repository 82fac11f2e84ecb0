#!/bin/sh
# Usage: commands.sh COLLCTL
#
# Turns each command's --help into a subsection of the manual page. A help text has, in this order:
#
#   Usage: collctl NAME ARGUMENTS     further forms follow on indented lines
#   paragraphs
#     --option VALUE   what it does   two spaces before and after the term; deeper lines continue it
#   Examples:                         followed by indented lines for a shell
set -eu
"$1" --help | sed -n 's/^  \([a-z][a-z-]*\)  *.*/\1/p' | while read -r command; do
    printf '.SS %s\n' "$command"
    "$1" "$command" --help </dev/null | sed -e 's/\\/\\e/g' -e "s/'/\\\\(aq/g" | awk -v name="$command" '
        # Options are bold, and so is what is in backquotes. Words in capitals in a term are italic.
        function marked(text, pattern, font, trim,    done) {
            for (done = ""; match(text, pattern); text = substr(text, RSTART + RLENGTH))
                done = done substr(text, 1, RSTART - 1) "\\f" font \
                    substr(text, RSTART + trim, RLENGTH - 2 * trim) "\\fR"
            return done text
        }
        function put(text) {
            gsub(/-/, "\\-", text)
            print (text ~ /^\./ ? "\\&" : "") text
        }
        function term(text) { put(marked(marked(text, "[A-Z][A-Z_]*", "I", 0), "--?[a-z][a-z-]*", "B", 0)) }
        function prose(text) { put(marked(text, "`[^`]*`", "B", 1)) }

        !past_usage && sub("^(Usage:| ) *collctl " name " ?", "") {
            print ".SY \"collctl " name "\""
            if ($0 != "") term($0)
            print ".YS"
            next
        }
        { past_usage = 1 }
        /^$/ { within = ""; next }
        /^Examples:$/ { print ".PP\nExamples:\n.IP\n.EX"; examples = 1; next }
        examples { put(substr($0, 3)); next }
        /^  [^ ]/ {
            within = "list"
            line = substr($0, 3)
            gap = match(line, /  | \(/) ? RSTART : length(line) + 1
            print ".TP"
            term(substr(line, 1, gap - 1))
            line = substr(line, gap)
            if (sub(/^ +/, "", line)) prose(line)
            next
        }
        within == "list" && sub(/^ +/, "") { prose($0); next }
        within != "paragraph" { print ".PP"; within = "paragraph" }
        { prose($0) }
        END { if (examples) print ".EE" }'
done
