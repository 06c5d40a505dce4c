"""Runs the executions of a transfer in the test's own process, against real databases."""

from datetime import timedelta

import sqlalchemy

from orchestrator.config.project import Project
from orchestrator.config.secrets import SecretMasker
from orchestrator.model.batch import BatchRun
from orchestrator.model.execution import ClaimedExecution, ExecutionSpec, UpdateResult
from orchestrator.model.kinds import CopyOptions, ProcessKind
from orchestrator.model.parameters import BatchParameters
from orchestrator.model.process import Definition, OutputTable, WriteMode
from orchestrator.model.status import ExecutionStatus
from tests.support.execution_harness import START_TIME, build_batch_context
from tests.support.sql import open_connection, run_autocommitted
from workers.context import ExecutionContext
from workers.outcome import run_execution
from workers.runner_cache import load_runner_class


def build_copy(source="t", cursor=None, *, overlap=10_000, kind=ProcessKind.COPY, **output):
    """Return a process that copies the table or query `source` to the table `copied` on `sink`."""
    is_query = " " in source
    output["mode"] = WriteMode(output.get("mode", "append"))
    output["key"] = tuple(output["key"].split(",")) if "key" in output else ()
    options = CopyOptions(None if is_query else source, cursor, overlap)
    return Definition(
        "copy",
        kind,
        source if is_query else "",
        connection="source",
        options=options if kind is ProcessKind.COPY else None,
        output_table=OutputTable(**{"connection": "sink", "name": "copied", **output}),
    )


class TransferHarness:
    """A project with the connections `source` and `sink`. Each run is a new batch."""

    def __init__(self, root, source_url, sink_url):
        self.urls = {"source": source_url, "sink": sink_url}
        self._root, self._batch_id = root, 0
        #: The last execution's output and properties.
        self.output, self.properties = "", {}
        #: The context of the running execution, or of the last one.
        self.context = None

    def run_transfer(self, definition, **options):
        error = self.try_transfer(definition, **options)
        assert error is None, f"{error}\n{self.output}"

    def try_transfer(self, definition, *, is_full_refresh=False, target=None, **parameters):
        """Run one execution of `definition`, and return its error message or None."""
        self._batch_id += 1
        start = START_TIME + timedelta(seconds=self._batch_id)
        built_in = {"batch_id": str(self._batch_id), "batch_start": start.isoformat()}
        batch_context = build_batch_context(
            BatchParameters({}, parameters, {}, built_in), start, is_full_refresh=is_full_refresh
        )
        spec = ExecutionSpec(definition, None, 1, None, target=target)
        run = BatchRun(self._batch_id, 1)
        claim = ClaimedExecution(self._batch_id, 1, run, start, batch_context, spec)
        project = Project(self._root, connections=dict(self.urls))
        self.output, self.properties = "", {}
        context = ExecutionContext(claim, project, SecretMasker(project), "", self._record_update)
        self.context = context
        outcome = run_execution(context, lambda kind: load_runner_class(kind)())
        context.send_heartbeat()
        return None if outcome.status is ExecutionStatus.DONE else outcome.failures[0].message

    def _record_update(self, update):
        self.output = update.output or self.output
        self.properties = update.properties or self.properties
        return UpdateResult.ACCEPTED

    @property
    def read_count(self):
        return int(self.properties["TransferRowsRead"])

    def open_connection(self, name="source", **options):
        return open_connection(self.urls[name], **options)

    def run_sql(self, *statements, on="source"):
        """Run `statements` on the connection `on`, and return the rows of the last, if any."""
        return run_autocommitted(self.urls[on], *statements)

    def read_rows(self, columns, table="copied"):
        return sorted(self.run_sql(f"SELECT {columns} FROM {table}", on="sink"), key=repr)

    def get_dialect(self, name="source"):
        return sqlalchemy.make_url(self.urls[name]).get_backend_name()
