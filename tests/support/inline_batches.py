"""Runs whole batches in the test's own process, one execution at a time."""

import json
from contextlib import closing
from xml.sax.saxutils import escape

import sqlalchemy

from orchestrator.config.project import STATE_DIRECTORY, Project
from orchestrator.model.execution import ClaimedExecution, UpdateResult
from orchestrator.operations.batches.request import BatchRequest, parse_overrides
from orchestrator.operations.batches.submit import start_batch
from orchestrator.operations.definitions.configure import configure_processes
from orchestrator.scheduling.recovery import TickTimeContext
from orchestrator.state.active_batch import ActiveBatch, build_dispatcher
from orchestrator.store import batches, execution_claims, executions
from orchestrator.store.schema import open_store
from tests.support.sql import execute_statements
from tests.support.store_templates import create_sqlite_store
from workers.handler import Handler

_SETTINGS = "skip_unchanged = true\n{}\n[retry]\nattempts = 0\n"
REBUILD_B = "DELETE FROM b; INSERT INTO b SELECT id, v FROM a"
REBUILD_C = "DELETE FROM c; INSERT INTO c SELECT count(*), max(id) FROM b"


def create_tables(project, on=None):
    tables = (f"CREATE TABLE {name} (id int, v int)" for name in "abc")
    project.run_sql(*tables, "INSERT INTO a VALUES (1, 10), (2, 20)", on=on)


def build_sql_process(name, sql, attributes="", children=""):
    return f'<Process name="{name}" {attributes}><Sql>{escape(sql)}</Sql>{children}</Process>'


class InlineProject:
    """A project that skips unchanged work. Its first connection is the default for processes."""

    def __init__(self, root, settings="", **urls):
        self.root, self.urls = root, urls
        (root / "processes").mkdir(parents=True)
        tables = (f"[connections.{name}]\nurl = {json.dumps(url)}\n" for name, url in urls.items())
        (root / "orchestrator.toml").write_text(_SETTINGS.format(settings) + "".join(tables))
        create_sqlite_store(root / STATE_DIRECTORY / "store.db")
        self.project = Project.load(root)
        self.store = open_store(self.project)
        self.engines = {
            name: sqlalchemy.create_engine(url, isolation_level="AUTOCOMMIT")
            for name, url in urls.items()
        }
        self.dialect = next(iter(self.engines.values())).dialect.name
        #: By job name: the final update of its last execution in the last batch.
        self.updates = {}

    def close(self):
        self.store.disconnect()
        for engine in self.engines.values():
            engine.dispose()

    def configure(self, *processes):
        xml = "\n".join(processes)
        if "targetGroup" in xml or "<Command>" in xml or "<Python" in xml:
            text = f"<Processes>{xml}</Processes>"
        else:
            text = f'<Processes connection="{next(iter(self.urls))}">{xml}</Processes>'
        (self.root / "processes/all.xml").write_text(text)
        configure_processes(self.project, self.store, prune=True)

    def run_sql(self, *statements, on=None):
        """Run `statements`, and return the sorted rows of the last, if it has any."""
        with self.engines[on or next(iter(self.urls))].connect() as connection:
            rows = execute_statements(connection, *statements)
        return rows and sorted(rows, key=repr)

    def run_batch(self, *override_texts, **options):
        """Run a batch, and return why each job ran, by name. An unchanged job is omitted."""
        request = BatchRequest(overrides=parse_overrides(override_texts), abandon=True, **options)
        self.finish_batch(start_batch(self.project, self.store, request))
        return self.get_run_reasons()

    def get_run_reasons(self):
        return {
            name: update.run_record.reason if update.run_record else str(update.status)
            for name, update in self.updates.items()
            if update.status != "Skipped"
        }

    def finish_batch(self, batch):
        self.updates = {}
        with self.store.connect() as connection:
            active = ActiveBatch.load(connection, batch)
            handler_id = execution_claims.add_handler(connection, batch.id, "inline")
        dispatcher = build_dispatcher([active])
        with closing(Handler(self.project, lambda _: UpdateResult.ACCEPTED)) as handler:
            while not active.state.is_finished:
                with self.store.write_transaction() as (connection, now):
                    index = dispatcher.reserve_job(now.timestamp() + 3600).job_index
                    job = active.jobs[index]
                    (execution_id,) = active.open_executions(connection, [(index, handler_id)], now)
                update = handler.run_claim(
                    ClaimedExecution(
                        execution_id, handler_id, batch.run, now, active.context, job.execution_spec
                    )
                )
                with self.store.write_transaction() as (connection, now):
                    execution_claims.record_update(connection, update)
                    (progress,) = executions.load_progress(connection, [execution_id])
                    active.apply_update(connection, progress, TickTimeContext(now, now - now, True))
                    active.save_changes(connection, now)
                if not update.result:
                    self.updates[job.name] = update
        with self.store.write_transaction() as (connection, now):
            active.save_changes(connection, now)
            batches.end_batch(connection, batch.id, active.final_status, now)
