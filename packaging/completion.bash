# Completion for colld and collctl. The words come from the programs' own help.

_colld_flags() {
    "$@" --help 2>/dev/null | grep -oE -- '--[a-z][a-z0-9-]*' | sort -u
}

_colld() {
    local word=${COMP_WORDS[COMP_CWORD]}
    [[ $word == -* ]] || return 0
    mapfile -t COMPREPLY < <(compgen -W "$(_colld_flags "$1")" -- "$word")
}

_collctl() {
    local word=${COMP_WORDS[COMP_CWORD]} commands command= words= at
    commands=$("$1" --help 2>/dev/null | sed -n 's/^  \([a-z][a-z-]*\) .*/\1/p')
    for ((at = 1; at < COMP_CWORD; at++)); do
        [[ ${COMP_WORDS[at]} == -- ]] && return 0
        [[ -z $command ]] && command=$(grep -xF -- "${COMP_WORDS[at]}" <<<"$commands")
    done
    if [[ $word == -* ]]; then
        words="--socket --json --help ${command:+$(_colld_flags "$1" "$command")}"
    elif [[ -z $command && ${COMP_WORDS[COMP_CWORD - 1]} != --socket ]]; then
        words=$commands
    fi
    mapfile -t COMPREPLY < <(compgen -W "$words" -- "$word")
}

complete -o default -F _colld colld
complete -o default -F _collctl collctl
