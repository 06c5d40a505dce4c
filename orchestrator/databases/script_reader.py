"""The part of a client program that every dialect shares: includes, constants and their limits."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, NamedTuple

from orchestrator.config.files import read_sql_text
from orchestrator.databases.script import SqlTokenizer, Token
from orchestrator.model.errors import Diagnostic, InvalidConfigurationError, SourceLocation

MAX_INCLUDE_DEPTH = 32
MAX_INCLUDE_COUNT = 10_000
#: The limit on the included files and substituted values of one script.
MAX_EXPANSION_BYTES = 100_000_000


class MissingIncludeError(InvalidConfigurationError):
    """A script includes a file that does not exist."""


class ScriptPart(NamedTuple):
    """A run of SQL between two includes."""

    path: Path
    #: The line of `path` on which `text` starts.
    line: int
    text: str
    #: The part is an entire included file, which uses no constant of another file.
    is_whole_file: bool


class _Constant(NamedTuple):
    value: str
    reader: ScriptReader


@dataclass
class Expansion:
    """The options, state and result of reading one script with its includes."""

    encoding: str = "utf-8"
    #: Returns the name of a file for messages.
    format_path: Callable[[Path], str] = str
    allows_includes: bool = True
    parts: list[ScriptPart] = field(default_factory=list)
    included_paths: list[Path] = field(default_factory=list)
    constants: dict[str, _Constant] = field(default_factory=dict)
    added_bytes: int = 0


class ScriptReader(ABC):
    """Reads one file of a script, and appends its parts to an `Expansion`."""

    syntax: ClassVar[SqlTokenizer]
    #: Ends the last statement of a part, if the client does so at the end of a file.
    part_terminator: ClassVar[str] = ""

    def __init__(
        self,
        expansion: Expansion,
        text: str,
        path: Path,
        first_line: int = 1,
        includers: Sequence[Path] = (),
    ) -> None:
        self._expansion = expansion
        self._text = text
        self._path = path
        self._first_line = first_line
        #: The files that are being read, from the top-level script to this one.
        self._open_paths = (*includers, path)
        self._is_included = self._is_whole_file = bool(includers)
        #: The current part: its output so far, and its start in `text` as an offset and a line.
        self._chunks: list[str] = []
        self._part_offset, self._part_line = 0, first_line
        self._copied_offset = 0
        self._unclosed_token: Token | None = None

    def read_script(self) -> None:
        """Append the file's parts. Raise InvalidConfigurationError at the first invalid command."""
        self._apply_commands()
        if self._is_included:
            self._check_quotes_are_closed()
        self._end_part(len(self._text), is_required=not (self._is_included or self._part_offset))

    @abstractmethod
    def _apply_commands(self) -> None:
        """Apply each client command and constant in the text, in order."""

    def _build_error(
        self,
        offset: int,
        cause: str,
        error_class: type[InvalidConfigurationError] = InvalidConfigurationError,
    ) -> InvalidConfigurationError:
        line = self._first_line + self._text.count("\n", 0, offset)
        location = SourceLocation(self._expansion.format_path(self._path), line)
        return error_class([Diagnostic(location, cause)])

    def _replace_text(self, start: int, end: int, replacement: str) -> None:
        """Output the text up to `start`, then `replacement`. Neither change may span lines."""
        self._chunks += self._text[self._copied_offset : start], replacement
        self._copied_offset = end

    def _get_constant(self, name: str, offset: int) -> str | None:
        """Return the value of `name` for its use at `offset`, or None if it is not set."""
        if (constant := self._expansion.constants.get(name)) is None:
            return None
        self._is_whole_file &= constant.reader is self
        self._count_bytes(offset, len(constant.value))
        return constant.value

    def _set_constant(self, name: str, value: str | None) -> None:
        if value is None:
            self._expansion.constants.pop(name, None)
        else:
            self._expansion.constants[name] = _Constant(value, self)

    def _include_file(self, start: int, end: int, name: str, directories: Sequence[Path]) -> None:
        """Replace the command from `start` to `end` with the file `name` in `directories`."""
        expansion = self._expansion
        if not expansion.allows_includes:
            raise self._build_error(start, "Only a process file can include a script file.")
        self._check_quotes_are_closed()
        path = self._find_file(start, name, directories)
        self._check_include_limits(start, path)
        text = read_sql_text(path, expansion.format_path(path), expansion.encoding)
        expansion.included_paths.append(path)
        self._is_whole_file = False
        self._end_part(start)
        self._part_line += self._text.count("\n", self._part_offset, end)
        self._part_offset = self._copied_offset = end
        type(self)(expansion, text, path, includers=self._open_paths).read_script()

    def _find_file(self, offset: int, name: str, directories: Sequence[Path]) -> Path:
        format_path = self._expansion.format_path
        # Scripts are often written on Windows.
        posix_name = name.replace("\\", "/")
        candidates = [directory / posix_name for directory in directories]
        paths = list({path.resolve(): path for path in candidates if path.is_file()}.values())
        if not paths:
            names = " or ".join(dict.fromkeys(map(format_path, candidates)))
            advice = self._build_location_advice(posix_name, directories)
            cause = f"There is no file {names} to include.{advice}"
            raise self._build_error(offset, cause, MissingIncludeError)
        if len(paths) > 1:
            names = " or ".join(map(format_path, paths))
            raise self._build_error(offset, f"'{name}' can mean {names}. Rename one of them.")
        return paths[0].parent.resolve() / paths[0].name

    def _build_location_advice(self, name: str, directories: Sequence[Path]) -> str:
        """Return advice if `name` is relative to an ancestor of the top-level script, else ""."""
        script_path = self._open_paths[0]
        if script_path.parent not in directories:
            return ""
        for directory in script_path.parent.resolve().parents:
            if (directory / name).is_file():
                format_path = self._expansion.format_path
                return (
                    f" The path is relative to the directory of {format_path(script_path)}. "
                    f"To include {format_path(directory / name)}, move the script to "
                    f"{format_path(directory / script_path.name)}."
                )
        return ""

    def _check_include_limits(self, offset: int, path: Path) -> None:
        if path.resolve() in map(Path.resolve, self._open_paths):
            cycle = " -> ".join(map(self._expansion.format_path, (*self._open_paths, path)))
            raise self._build_error(offset, f"The includes form a cycle: {cycle}.")
        if len(self._open_paths) > MAX_INCLUDE_DEPTH:
            cause = f"Includes are nested more than {MAX_INCLUDE_DEPTH} levels deep."
            raise self._build_error(offset, cause)
        if len(self._expansion.included_paths) >= MAX_INCLUDE_COUNT:
            cause = f"The script has over {MAX_INCLUDE_COUNT:,} includes. Split it into processes."
            raise self._build_error(offset, cause)
        self._count_bytes(offset, path.stat().st_size)

    def _count_bytes(self, offset: int, size: int) -> None:
        self._expansion.added_bytes += size
        if self._expansion.added_bytes > MAX_EXPANSION_BYTES:
            raise self._build_error(
                offset,
                f"Includes and constants add over {MAX_EXPANSION_BYTES // 10**6} MB to the "
                "script. Split it into processes.",
            )

    def _record_if_unclosed(self, token: Token) -> None:
        if self.syntax.is_unclosed(token):
            self._unclosed_token = self._unclosed_token or token

    def _check_quotes_are_closed(self) -> None:
        """Raise if a quote or a comment would continue into the text of another file."""
        if token := self._unclosed_token:
            cause = f"The {token.text[:2]} on this line is never closed."
            raise self._build_error(token.start, cause)

    def _end_part(self, end: int, *, is_required: bool = False) -> None:
        self._replace_text(end, end, "")
        text, self._chunks = "".join(self._chunks), []
        if is_required or any(self.syntax.iterate_tokens(text)):
            part = ScriptPart(self._path, self._part_line, text, self._is_whole_file)
            self._expansion.parts.append(part)
