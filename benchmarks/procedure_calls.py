"""Times trivial T-SQL procedures as processes, and as direct pyodbc calls."""

import argparse
import time
from typing import NamedTuple

from sqlalchemy import URL, make_url

from benchmarks.machine import describe_machine
from benchmarks.sql_server import create_database, execute_sql
from benchmarks.workspace import open_temporary_workspace
from orchestrator.config.project import Project
from orchestrator.operations.lookup import BatchSelector
from orchestrator.operations.reports.batch_status import list_executions
from orchestrator.store.schema import open_store
from tests.support.process_xml import build_process
from tests.support.project import COMMAND


class ProcedureCase(NamedTuple):
    label: str
    #: The text that follows the name in CREATE PROCEDURE.
    definition: str
    is_one_procedure: bool = False
    arguments: str = ""


CASES = (
    ProcedureCase("One procedure, called repeatedly", "AS RETURN", is_one_procedure=True),
    ProcedureCase("A different procedure each time", "AS RETURN"),
    ProcedureCase(
        "The same, with two parameters",
        "@batch_id INT, @batch_date DATE AS RETURN",
        arguments="1, '2027-01-07'",
    ),
    ProcedureCase("The same, with its own transaction", "AS BEGIN TRANSACTION; COMMIT"),
    ProcedureCase("The same, calling another procedure", "AS EXEC dbo.p_0_0"),
)


def time_direct_calls(url: URL, procedures: list[str], arguments: str) -> float:
    """Return the total seconds to connect and call each of `procedures` sequentially."""
    start = time.perf_counter()
    for procedure in procedures:
        execute_sql(url, f"EXEC {procedure} {arguments}")
    return time.perf_counter() - start


def time_processes(url: URL, procedures: list[str]) -> float:
    """Run `procedures` as processes on one handler, and return the elapsed seconds.

    The time is measured from the first start to the last end.
    """
    elements = (
        build_process(f"call {index}", "", procedure=procedure)
        for index, procedure in enumerate(procedures)
    )
    with open_temporary_workspace(1800) as workspace:
        workspace.environment["URL"] = url.render_as_string(hide_password=False)
        (workspace.directory / "orchestrator.toml").write_text('[connections.db]\nurl = "${URL}"')
        (workspace.directory / "all.xml").write_text(f"<Processes>{''.join(elements)}</Processes>")
        workspace.run([COMMAND, "property", "set", "MaxConcurrentHandlers", 1])
        workspace.run([COMMAND, "submit-batch", "all.xml"])
        with open_store(Project(workspace.directory)) as store:
            executions = list(list_executions(store, BatchSelector()))
    if [execution.status for execution in executions] != ["Done"] * len(procedures):
        raise SystemExit("Not every procedure ran exactly once.")
    return (executions[-1].end - executions[0].start).total_seconds()


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.procedure_calls", description=__doc__
    )
    parser.add_argument("url", type=make_url, help="of a login that may create databases")
    parser.add_argument("--calls", type=int, default=100)
    options = parser.parse_args()
    print(describe_machine())
    print(f"{'Milliseconds a call':<38}    Bare Process   Ratio")
    with create_database(options.url) as url:
        for case_index, case in enumerate(CASES):
            indexes = [0] * options.calls if case.is_one_procedure else range(options.calls)
            procedures = [f"dbo.p_{case_index}_{index}" for index in indexes]
            execute_sql(url, *(f"CREATE PROC {name} {case.definition}" for name in set(procedures)))
            bare_ms = 1000 * time_direct_calls(url, procedures, case.arguments) / options.calls
            process_ms = 1000 * time_processes(url, procedures) / options.calls
            print(f"{case.label:<38}{bare_ms:8.0f}{process_ms:8.0f}{process_ms / bare_ms:8.2f}")


if __name__ == "__main__":
    main()
