"""Times `import` on each source, and `validate` on the result. No database is used."""

import argparse
import json
import sys
from pathlib import Path

from benchmarks.errors import EngineError
from benchmarks.machine import describe_machine
from benchmarks.workspace import open_temporary_workspace
from tests.support.project import COMMAND

#: The variable is never set, so nothing connects.
_URL_BY_DIALECT = {
    "tsql": "mssql://${ORCHESTRATOR_NO_HOST}/warehouse",
    "postgres": "postgresql://${ORCHESTRATOR_NO_HOST}/warehouse",
    "sqlite": "sqlite:///warehouse.db",
}


def _measure_source(source: Path, dialect: str, definitions: Path | None) -> str:
    """Return the cells of the row for `source`."""
    with open_temporary_workspace(600) as workspace:
        settings = f'[connections.warehouse]\nurl = "{_URL_BY_DIALECT[dialect]}"\n'
        if definitions:
            settings += f"definitions = {json.dumps(str(definitions.resolve()))}\n"
        (workspace.directory / "orchestrator.toml").write_text(settings)
        (workspace.directory / "processes").mkdir()
        import_command = '"$0" import "$1" > processes/load.xml'
        import_seconds = workspace.run(["sh", "-c", import_command, COMMAND, source.resolve()])
        process_count = (workspace.directory / "processes/load.xml").read_text().count("</Process>")
        # Without its database, an imported load may have errors, for which the exit code is 2.
        validate_command = '"$0" validate --offline || [ $? = 2 ]'
        validate_seconds = workspace.run(["sh", "-c", validate_command, COMMAND])
    kilobytes = source.stat().st_size / 1000
    return f"{kilobytes:7,.0f} {process_count:10,} {import_seconds:9.2f} {validate_seconds:11.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sources", description=__doc__)
    parser.add_argument("dialect", choices=_URL_BY_DIALECT)
    parser.add_argument("sources", type=Path, nargs="+", help=".sql or .dtsx files")
    parser.add_argument("--definitions", type=Path, help="the directory of the database's scripts")
    options = parser.parse_args()
    print(describe_machine())
    print("     KB  Processes  import s  validate s  Source")
    for source in options.sources:
        try:
            cells = _measure_source(source, options.dialect, options.definitions)
        except EngineError as error:
            sys.exit(str(error))
        print(f"{cells}  {source.name}", flush=True)


if __name__ == "__main__":
    main()
