"""Helpers for the tests of psql and sqlcmd scripts."""

import pytest

from orchestrator.databases.client_scripts import expand_client_commands
from orchestrator.model.errors import InvalidConfigurationError
from tests.support.paths import write_file


def expand_files(root, dialect, script, files=frozendict()):
    """Write `files` under `root`, and return the parts of `script`, which is named main.sql."""
    for name, text in files.items():
        write_file(root / name, text)
    return expand_client_commands(script, root / "main.sql", dialect)


def get_expansion_error(root, dialect, script, files=frozendict()):
    """Return the error message of `expand_files`, with paths relative to `root`."""
    with pytest.raises(InvalidConfigurationError) as error:
        expand_files(root, dialect, script, files)
    return str(error.value).replace(f"{root}/", "")
