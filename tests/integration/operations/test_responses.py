"""The response types must not slow a command's start."""

import subprocess
import sys

IMPORT_SCRIPT = """
import sys
from orchestrator.operations.responses import admin, analysis, batches, definitions, executions
print(*sys.modules)
"""


def test_response_modules_import_neither_pydantic_nor_the_store():
    output = subprocess.check_output([sys.executable, "-c", IMPORT_SCRIPT], text=True)

    assert {"pydantic", "fastapi", "sqlalchemy"} & set(output.split()) == set()
