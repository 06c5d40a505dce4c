"""Imports SQL in the test's own process, and reads the output as `configure` does."""

from orchestrator.operations.definitions.import_load import import_load
from orchestrator.operations.definitions.script_expansion import load_process_files
from tests.support.paths import write_file
from tests.support.project_files import write_project

UNREACHABLE_POSTGRESQL = "postgresql://${UNSET_HOST}/dw"


def import_sql(root, text, url, files=None, **options):
    """Return the result of importing `text`, and the definitions in its process file."""
    project = write_project(root, {"load.sql": text, **(files or {})}, url, **options)
    result = import_load(project, str(root / "load.sql"), None, "default")
    write_file(root / "processes/load.xml", result.xml)
    process_files = load_process_files(project, [root / "processes"])
    assert not process_files.diagnostics, result.xml
    return result, [declaration.definition for declaration in process_files.declarations.values()]


def list_step_contents(definitions):
    """Return the names of the tables t0 to t9 that each of `definitions` mentions, as digits."""
    return ["".join(str(n) for n in range(10) if f"t{n}" in d.body) for d in definitions]
