"""Reads the files that `discover` examines. An unreadable file does not affect the others."""

from pathlib import Path
from typing import NamedTuple

from orchestrator.config.project import Project
from orchestrator.config.script_files import list_script_files, read_script_files
from orchestrator.databases.client_scripts import expand_script
from orchestrator.databases.script_reader import Expansion
from orchestrator.model.errors import InvalidConfigurationError, InvalidInputError

_PACKAGE_SUFFIX = ".dtsx"


class SourceFiles(NamedTuple):
    """The files in `directory`, by absolute path."""

    directory: Path
    #: The SQL scripts that are not empty.
    texts: dict[Path, str]
    packages: list[Path]
    #: The cause for each script that could not be read.
    errors: dict[Path, str]
    #: For each script, the files that it includes, directly or not.
    included_paths: dict[Path, list[Path]]


def read_source_files(project: Project, source: Path) -> SourceFiles:
    """Read `source`, which is a file or a directory."""
    root = source.resolve() if source.is_dir() else source.parent.resolve() / source.name
    paths = list_script_files(root, (".sql", _PACKAGE_SUFFIX))
    packages = [path for path in paths if path.suffix.lower() == _PACKAGE_SUFFIX]
    scripts = (path for path in paths if path.suffix.lower() != _PACKAGE_SUFFIX)
    texts, diagnostics = read_script_files(project, source, scripts)
    if not (texts or packages or diagnostics):
        raise InvalidInputError(f"{source} has no .sql or .dtsx files, or only empty ones.")
    errors = {
        project.root / diagnostic.location.file: str(diagnostic) for diagnostic in diagnostics
    }
    return SourceFiles(root if source.is_dir() else root.parent, texts, packages, errors, {})


def expand_source_files(project: Project, files: SourceFiles, dialect: str) -> SourceFiles:
    """Return `files` with the psql or sqlcmd commands of each script expanded."""
    expanded = files._replace(texts={}, errors=dict(files.errors), included_paths={})
    for path, text in files.texts.items():
        expansion = Expansion(project.sql_encoding, project.format_path)
        try:
            expanded.texts[path] = expand_script(expansion, text, path, 1, dialect)
            expanded.included_paths[path] = expansion.included_paths
        except InvalidConfigurationError as error:
            expanded.errors[path] = str(error)
    return expanded
