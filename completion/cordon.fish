# cordon itself says what may come next; see src/cli/complete.h in its source.

function __cordon_complete
    set -l words (commandline --current-process --tokenize --cut-at-cursor)
    set -l typed (commandline --current-token --cut-at-cursor)
    set -l program (string replace --regex '^~/' "$HOME/" -- $words[1])
    set -l answer ($program __complete $words[2..] "$typed" 2>/dev/null)
    switch "$answer[1]"
        case files
            # For a command that it does not know, fish offers files.
            complete --do-complete "__cordon_unknown $typed"
        case directories
            __fish_complete_directories "$typed" ''
        case programs
            complete --do-complete "$typed"
        case words
            string join \n -- $answer[2..]
    end
end

complete --command cordon --no-files --keep-order --arguments '(__cordon_complete)'
