#compdef cordon
# cordon itself says what may come next; see src/cli/complete.h in its source.

local program=${(Q)words[1]} line
local -a answer whole open
answer=("${(@f)$(${program/#\~\//$HOME/} __complete "${(@Q)words[2,CURRENT-1]}" "$PREFIX" 2>/dev/null)}")

case $answer[1] in
files)
    compset -P 1 '--*='
    _files
    ;;
directories)
    compset -P 1 '--*='
    _files -/
    ;;
programs)
    _command_names -e
    ;;
words)
    for line in "${(@)answer[2,-1]}"; do
        if [[ ${line%%$'\t'*} == *= ]]; then
            open+=("${line%%$'\t'*}")
        else
            whole+=("${${line%$'\t'}/$'\t'/:}")
        fi
    done
    _describe cordon whole -- open -S ''
    ;;
*)
    return 1
    ;;
esac
