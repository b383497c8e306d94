# shellcheck shell=bash
# cordon itself says what may come next; see src/cli/complete.h in its source.

_cordon() {
    local line=${COMP_LINE:0:COMP_POINT} words=() answer word i

    # Bash breaks words at "=" and ":", so join those that no blank parts.
    for ((i = 0; i <= COMP_CWORD; i++)); do
        if ((i == 0)) || [[ $line == [[:blank:]]* ]]; then
            words+=("")
            line=${line#"${line%%[![:blank:]]*}"}
        fi
        word=${COMP_WORDS[i]}
        ((i < COMP_CWORD)) || word=$line
        words[-1]+=$word
        line=${line#"$word"}
    done

    mapfile -t answer < <("${1/#\~\//$HOME/}" __complete "${words[@]:1}" 2>/dev/null)
    COMPREPLY=()
    case ${answer[0]-} in
    files) compopt -o default ;;
    directories) compopt -o dirnames ;;
    programs)
        compopt -o filenames
        mapfile -t COMPREPLY < <(compgen -c -- "$2")
        ;;
    words)
        # Only the part after the last such break, which is $2, is replaced.
        for word in "${answer[@]:1}"; do
            word=${word%%$'\t'*}
            COMPREPLY+=("${word#"${words[-1]%"$2"}"}")
            [[ $word != *= ]] || compopt -o nospace
        done
        ;;
    esac
}

complete -F _cordon cordon
