"""Reads the SQL scripts in a directory tree, such as the `definitions` of a connection."""

from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from orchestrator.config.files import read_sql_text
from orchestrator.config.process_files.loader import MAX_TOTAL_BYTES
from orchestrator.config.project import Project
from orchestrator.model.errors import Diagnostic, InvalidConfigurationError, InvalidInputError

#: Visual Studio writes generated copies of a database project's scripts here.
_BUILD_DIRECTORY_NAMES = ("bin", "obj")


class ScriptFiles(NamedTuple):
    #: The text of each script that is not empty.
    texts: dict[Path, str]
    #: One for each file that could not be read.
    diagnostics: list[Diagnostic]


def list_script_files(source: Path, suffixes: Collection[str] = (".sql",)) -> list[Path]:
    """Return the sorted files under `source` that have one of `suffixes`, or the file `source`.

    Hidden paths and the build output of a Visual Studio project are omitted.
    """
    if source.is_file():
        return [source]
    return sorted(path for path in _walk_files(source) if path.suffix.lower() in suffixes)


def read_script_files(project: Project, source: Path, paths: Iterable[Path]) -> ScriptFiles:
    """Read `paths`, which are under `source`. Raise InvalidInputError if they are too large."""
    files, total_bytes = ScriptFiles({}, []), 0
    for path in paths:
        total_bytes += path.stat().st_size if path.is_file() else 0
        if total_bytes > MAX_TOTAL_BYTES:
            raise InvalidInputError(
                f"{source} has over {MAX_TOTAL_BYTES // 10**6} MB of SQL. Use a smaller directory."
            )
        try:
            if text := read_sql_text(
                path, project.format_path(path), project.sql_encoding
            ).rstrip():
                files.texts[path] = text
        except InvalidConfigurationError as error:
            files.diagnostics.extend(error.diagnostics)
    return files


def read_definition_scripts(project: Project, connection: str) -> dict[str, str]:
    """Return the scripts in the `definitions` directory of `connection`, by display path.

    Raise InvalidInputError if one cannot be read, because a view that it creates would be taken
    for a table.
    """
    connection = project.resolve_connection_name(connection)
    if (setting := project.definition_directories.get(connection)) is None:
        return {}
    directory = project.root / setting.replace("\\", "/")
    subject = f"Setting 'connections.{connection}.definitions' names '{setting}'"
    if not directory.is_dir():
        raise InvalidInputError(
            f"{subject}, which is not a directory. The path is relative to {project.root}."
        )
    texts, diagnostics = read_script_files(project, directory, list_script_files(directory))
    if diagnostics:
        raise InvalidConfigurationError(diagnostics)
    if not texts:
        raise InvalidInputError(f"{subject}, which has no .sql files, or only empty ones.")
    return {project.format_path(path): text for path, text in texts.items()}


def _walk_files(root: Path) -> Iterator[Path]:
    def raise_read_error(error: OSError) -> None:
        raise InvalidInputError(f"Cannot read {error.filename}: {error.strerror}.")

    for directory, directory_names, file_names in root.walk(on_error=raise_read_error):
        is_project = any(name.lower().endswith((".sqlproj", ".dtproj")) for name in file_names)
        directory_names[:] = (
            name
            for name in directory_names
            if not (name.startswith(".") or (is_project and name.lower() in _BUILD_DIRECTORY_NAMES))
        )
        yield from (directory / name for name in file_names if not name.startswith("."))
