"""Completes a command line for bash, zsh and fish.

Typer's own scripts do not quote a candidate, and process names can contain spaces and brackets.
"""

import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from enum import Enum
from typing import Any, Literal, get_args, get_origin

from typer.core import TyperArgument, TyperGroup, TyperOption

from orchestrator.model.errors import InvalidInputError
lazy from orchestrator.config.process_files.name_index import scan_names
lazy from orchestrator.config.project import PROCESS_DIRECTORY, find_project_root

SCRIPTS = {
    "bash": r"""
_orchestrator() {
    local candidate
    COMPREPLY=()
    while IFS= read -r candidate; do
        COMPREPLY+=("$candidate")
    done < <(_ORCHESTRATOR_COMPLETE=bash orchestrator "${COMP_LINE:0:COMP_POINT}" "$2")
}
complete -o default -F _orchestrator orchestrator
""",
    "zsh": r"""
#compdef orchestrator
_orchestrator() {
    local line="${(j: :)words[1,CURRENT]}"
    local -a candidates=(${(f)"$(_ORCHESTRATOR_COMPLETE=zsh orchestrator "$line")"})
    compadd -a candidates || _files
}
compdef _orchestrator orchestrator
""",
    "fish": r"""
function __orchestrator_complete
    set -l candidates (env _ORCHESTRATOR_COMPLETE=fish orchestrator (commandline -cp))
    if set -q candidates[1]
        printf '%s\n' $candidates
    else
        __fish_complete_path (commandline -ct)
    end
end
complete --command orchestrator --no-files --arguments '(__orchestrator_complete)'
""",
}


def list_completions(program: TyperGroup, shell: str, line: str, bash_word: str = "") -> list[str]:
    """Return the candidates for the last word of `line`, in the form that `shell` inserts.

    `bash_word` is the part of that word which bash replaces. It starts after any `:` or `=`.
    """
    (*words, prefix), is_quoted = _split_line(line)
    candidates = [
        candidate
        for candidate in _list_candidates(program, words[1:], prefix)
        if candidate.startswith(prefix)
    ]
    if shell != "bash":
        return candidates
    replaced_text = bash_word if is_quoted else _split_line(bash_word)[0][-1]
    suffixes = [candidate[len(prefix) - len(replaced_text) :] for candidate in candidates]
    return suffixes if is_quoted else [re.sub(r"[^\w./:=@+,-]", r"\\\g<0>", s) for s in suffixes]


def _split_line(line: str) -> tuple[list[str], bool]:
    """Return the words of `line`, whose last word may be empty, and whether a quote is open."""
    for quote in ("", '"', "'"):
        with suppress(ValueError):
            # The NUL stands for the cursor, so that there is a word at its position.
            *words, last_word = shlex.split(f"{line}\0{quote}")
            return [*words, last_word.removesuffix("\0")], bool(quote)
    return [line], False


def _list_candidates(command: Any, words: Sequence[str], prefix: str) -> list[str]:
    """Return the candidates for the word `prefix`, which follows the `words` of `command`."""
    if isinstance(command, TyperGroup) and words:
        subcommand = command.commands.get(words[0])
        return _list_candidates(subcommand, words[1:], prefix) if subcommand else []
    options = {
        name: option
        for option in command.params
        if isinstance(option, TyperOption)
        for name in (*option.opts, *option.secondary_opts)
    }
    argument_count, pending_option = 0, None
    for word in words:
        if pending_option:
            pending_option = None
        elif word in options and not options[word].is_flag:
            pending_option = options[word]
        elif not word.startswith("--"):
            argument_count += 1
    if pending_option:
        return _list_values(pending_option)
    name, separator, _ = prefix.partition("=")
    if separator and name in options:
        return [f"{name}={value}" for value in _list_values(options[name])]
    if prefix.startswith("-"):
        return [*options, "--help"]
    if isinstance(command, TyperGroup):
        return list(command.commands)
    arguments = [p for p in command.params if isinstance(p, TyperArgument)][argument_count:]
    return _list_values(arguments[0]) if arguments else []


def _list_values(parameter: TyperArgument | TyperOption) -> list[str]:
    annotation: Any = parameter.type_descriptor.annotation
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    if isinstance(annotation, type) and issubclass(annotation, Enum):
        return [member.value for member in annotation]
    is_group, is_selector = parameter.opts == ["--group"], parameter.metavar == "S"
    if not (is_group or is_selector or parameter.metavar == "PROCESS"):
        return []
    try:
        names = scan_names(find_project_root() / PROCESS_DIRECTORY)
    except InvalidInputError, OSError:
        return []
    tags = [f"tag:{tag}" for tag in names.tags] if is_selector else []
    return sorted(names.groups if is_group else [*names.processes, *tags])
