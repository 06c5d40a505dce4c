"""Finds the directory from which psql or sqlcmd runs a driver script, and expands it from there."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from orchestrator.databases.client_scripts import ScriptPart, expand_client_commands, expand_script
from orchestrator.databases.script_reader import Expansion, MissingIncludeError
from orchestrator.importer.loads import build_source_error
from orchestrator.importer.sql.dialect import ImportDialect
from orchestrator.model.errors import InvalidConfigurationError, SourceLocation

_POSSIBLE_INCLUDE = re.compile(r"\\i|:[rR]")


class _Candidate(NamedTuple):
    directory: Path
    #: The files that are read from `directory`, up to the first error.
    included_paths: tuple[Path, ...]
    has_missing_file: bool


class DriverScript:
    def __init__(self, path: Path, text: str, dialect: ImportDialect, encoding: str) -> None:
        self._path, self._text, self._dialect, self._encoding = path, text, dialect, encoding
        self._directory = path.parent.resolve()

    def find_working_directory(self, project_directory: Path) -> Path:
        """Return the script's directory or the ancestor from which all its includes exist.

        If there is none, return the one from which the most are read, so that `expand_commands`
        reports the missing file. Raise InvalidConfigurationError if several give different files.
        """
        if not (_POSSIBLE_INCLUDE.search(self._text) and self._dialect.format_include("")):
            return self._directory
        candidates = list(map(self._build_candidate, self._iterate_directories(project_directory)))
        chosen = max(candidates, key=lambda c: (not c.has_missing_file, len(c.included_paths)))
        if chosen.has_missing_file:
            return chosen.directory
        for directory, paths, has_missing_file in candidates:
            # A nearer directory that lacks a file may still be the one that the author meant.
            is_possible = not has_missing_file or directory.is_relative_to(chosen.directory)
            if is_possible and paths != chosen.included_paths[: len(paths)]:
                farther, nearer = sorted((directory, chosen.directory))
                raise build_source_error(
                    SourceLocation(str(self._path)),
                    f"The includes can be relative to {nearer} or {farther}, which give different "
                    "files. Rename a file that the script must not include, or write its path in "
                    "full.",
                )
        return chosen.directory

    def expand_commands(self, working_directory: Path) -> list[ScriptPart]:
        """Return the result of `expand_client_commands` for a client in `working_directory`."""
        text, path = self._text, self._path
        if working_directory != self._directory:
            text, path = self._build_launch_script(working_directory)
        return expand_client_commands(text, path, self._dialect.name, self._encoding)

    def _iterate_directories(self, project_directory: Path) -> Iterator[Path]:
        """Yield the script's directory and its ancestors, up to its Git repository's root.

        Outside a repository, stop at `project_directory` if that is among them.
        """
        directories = [self._directory, *self._directory.parents]
        repository = next((d for d in directories if (d / ".git").exists()), None)
        last_directory = repository or project_directory.resolve()
        for directory in directories:
            yield directory
            if directory == last_directory:
                return

    def _build_launch_script(self, directory: Path) -> tuple[str, Path]:
        """Return the text and path of a script in `directory` that only includes this script."""
        relative_path = (self._directory / self._path.name).relative_to(directory)
        command = self._dialect.format_include(relative_path.as_posix())
        assert command, "the dialect has includes"
        return command, directory / "<command line>"

    def _build_candidate(self, directory: Path) -> _Candidate:
        expansion, has_missing_file = Expansion(self._encoding), False
        try:
            expand_script(expansion, *self._build_launch_script(directory), 1, self._dialect.name)
        except InvalidConfigurationError as error:
            has_missing_file = isinstance(error, MissingIncludeError)
        paths = tuple(map(Path.resolve, expansion.included_paths))
        return _Candidate(directory, paths, has_missing_file or not paths)
