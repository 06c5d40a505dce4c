"""Importing a store's dialect imports nothing that only processes need.

Every command imports that dialect at start-up.
"""

import subprocess
import sys

import pytest

PROGRAM = """
import sys
from orchestrator.databases import get_database, connectivity, targets
get_database(sys.argv[1])
print(*(name for name in sys.modules if name.startswith("orchestrator.databases.")))
"""


@pytest.mark.parametrize(
    ("dialect", "dialect_modules"),
    [
        ("sqlite", {"sqlite", "sqlite.database"}),
        ("postgresql", {"postgresql", "postgresql.database"}),
        ("mssql", {"sqlserver", "sqlserver.constants", "sqlserver.database"}),
    ],
)
def test_a_store_imports_nothing_that_only_processes_need(dialect, dialect_modules):
    modules = subprocess.check_output([sys.executable, "-c", PROGRAM, dialect], text=True).split()

    expected = {"base", "connectivity", "errors", "store_requests", "targets", *dialect_modules}
    assert {name.split(".", 2)[2] for name in modules} == expected
