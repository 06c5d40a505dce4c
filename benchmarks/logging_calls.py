"""Measures the cost of logging an event from Python, from a shell and through the SQL routines."""

from collections import Counter

from benchmarks.machine import describe_machine
from benchmarks.workspace import open_temporary_workspace
from orchestrator.config.project import Project
from orchestrator.operations.lookup import BatchSelector
from orchestrator.operations.reports.batch_status import list_events, list_executions
from orchestrator.store.schema import open_store
from tests.support.process_xml import (
    build_command,
    build_parameters,
    build_process,
    build_python,
    build_sql,
)
from tests.support.project import COMMAND
from tests.support.servers import PostgresqlTestServer

_STEPS = """
import orchestrator

def log(count: int):
    for number in range(count):
        orchestrator.log_event(f"Step {number}")
"""
_SQL = """
DO $$ BEGIN FOR n IN 1..{} LOOP
    CALL sprockit.usp__LogExecutionEvent(current_setting('sprockit.execution')::int, 'Step ' || n);
END LOOP; END $$"""
_SHELL = 'for n in $(seq {}); do orchestrator log-event "Step $n"; done'


def _build_cases() -> dict[str, tuple[int, str]]:
    """Return the event count and the XML body of each process, by name."""
    cases = {}
    for count in (10, 5000):
        python = build_python("steps:log") + build_parameters(count=count)
        cases[f"Python, {count:,} events"] = count, python
        cases[f"SQL, {count:,} events"] = count, build_sql(_SQL.format(count))
    for count in (1, 50):
        cases[f"Shell, {count} events"] = count, build_command(_SHELL.format(count))
    return cases


def main() -> None:
    print(describe_machine())
    cases = _build_cases()
    with open_temporary_workspace(600) as workspace, PostgresqlTestServer() as server:
        directory, url = workspace.directory, server.build_url(server.create_database())
        (directory / "steps.py").write_text(_STEPS)
        (directory / "orchestrator.toml").write_text(f'[connections.db]\nurl = "{url}"')
        elements = (build_process(name, body, infer="false") for name, (_, body) in cases.items())
        (directory / "all.xml").write_text(f"<Processes>{''.join(elements)}</Processes>")
        workspace.run([COMMAND, "install-logging", "db"])
        workspace.run([COMMAND, "property", "set", "MaxConcurrentHandlers", 1])
        workspace.run([COMMAND, "submit-batch", "all.xml"])
        with open_store(Project(directory)) as store:
            event_counts = Counter(event.process for event in list_events(store, BatchSelector()))
            seconds = {
                execution.process: execution.seconds
                for execution in list_executions(store, BatchSelector())
            }
    for name, (count, _) in cases.items():
        if event_counts[name] != count:
            raise SystemExit(f"{name} logged {event_counts[name]} events; expected {count}.")
        print(f"{name:<22} {seconds[name]:6.3f} s, or {1000 * seconds[name] / count:7.3f} ms each")


if __name__ == "__main__":
    main()
