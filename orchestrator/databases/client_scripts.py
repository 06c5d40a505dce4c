"""Expands the psql or sqlcmd commands in a script, leaving the text that a process runs."""

from pathlib import Path

from orchestrator.databases.line_markers import format_line_marker
from orchestrator.databases.postgresql.psql_reader import PsqlReader
from orchestrator.databases.script_reader import Expansion, ScriptPart, ScriptReader
from orchestrator.databases.sqlserver.sqlcmd_reader import SqlcmdReader
from orchestrator.model.errors import SourceLocation

__all__ = ["ScriptPart", "expand_client_commands", "expand_script", "get_part_separator"]

_READERS_BY_DIALECT: dict[str, type[ScriptReader]] = {"postgres": PsqlReader, "tsql": SqlcmdReader}


def expand_client_commands(
    text: str, path: Path, dialect: str, encoding: str = "utf-8"
) -> list[ScriptPart]:
    """Return the runs of SQL between the includes of `text`, in execution order.

    Constants are substituted, and commands that have no effect on data are removed. No line
    moves. Commands that transfer data remain. A run that has only comments is omitted, unless it
    is the whole of `text`. `encoding` is that of included files without a byte-order mark.

    In PostgreSQL, a statement ends with its part. In T-SQL, a batch continues until the next GO,
    so consecutive parts can share variables and blocks.

    Raise InvalidConfigurationError, with a file and a line, for a command that cannot run.
    """
    if (reader_class := _READERS_BY_DIALECT.get(dialect)) is None:
        return [ScriptPart(path, 1, text, is_whole_file=False)]
    expansion = Expansion(encoding)
    reader_class(expansion, text, path).read_script()
    return expansion.parts


def get_part_separator(dialect: str | None) -> str:
    """Return the text between two parts, which ends an open statement if the client does that."""
    return "\n" + _READERS_BY_DIALECT.get(dialect or "", ScriptReader).part_terminator


def expand_script(
    expansion: Expansion, text: str, path: Path, first_line: int, dialect: str | None
) -> str:
    """Return the parts of `text`, which starts at `first_line` of `path`, as one script.

    If `text` has includes, a line marker precedes each part. `expansion` records the included
    files. The errors are those of `expand_client_commands`.
    """
    if (reader_class := _READERS_BY_DIALECT.get(dialect or "")) is None:
        return text
    reader_class(expansion, text, path, first_line).read_script()
    if not expansion.included_paths:
        return expansion.parts[0].text
    return get_part_separator(dialect).join(
        format_line_marker(SourceLocation(expansion.format_path(part.path), part.line)) + part.text
        for part in expansion.parts
    )
