"""Writes a project directory for tests that call operations in the test's own process."""

from collections.abc import Mapping
from pathlib import Path

from orchestrator.config.project import SETTINGS_FILE, Project
from tests.support.paths import write_file

#: The variable is not set, so no connection is attempted.
UNREACHABLE_SQL_SERVER = "mssql://${UNSET_HOST}/Dw"


def write_project(
    root: Path,
    files: Mapping[str, str | bytes],
    url: str = "sqlite:///w.db",
    *,
    definitions: str | None = None,
    settings: str = "",
) -> Project:
    """Write `files` and settings with the connection `db`, and return the loaded project."""
    directory_setting = f'definitions = "{definitions}"' if definitions else ""
    settings = f'{settings}\n[connections.db]\nurl = "{url}"\n{directory_setting}\n'
    for name, content in {SETTINGS_FILE: settings, **files}.items():
        write_file(root / name, content)
    return Project.load(root)
