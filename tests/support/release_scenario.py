"""The project whose databases tests/release_dumps holds, and the script that regenerates them.

    python -m tests.support.release_scenario CHECKOUT_OF_COMMIT_475f66d

The sources `east` and `west` are on PostgreSQL, since SQLite cannot log a watermark. The store and
the warehouse are on each of DIALECTS in turn.
"""

import json
import os
import re
import sqlite3
import sys
import tempfile
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from tests.support.process_xml import build_command, build_parameters, build_process, build_sql
from tests.support.project import ProjectFixture
from tests.support.servers import PostgresqlTestServer
from tests.support.waiting import wait_until

DUMP_DIRECTORY = Path(__file__).parents[1] / "release_dumps"
DIALECTS = ("sqlite", "postgresql")
SOURCES = ("east", "west")
REPORT_COMMANDS = (
    *(f"{name} --batch {batch_id}" for name in ("status", "executions") for batch_id in (2, 3, 4)),
    *("events --batch 4", "report --batch 3", "logs announce --batch 3", "graph --group default"),
    *("watermark list", "schedules", "property get MaxConcurrentHandlers"),
)

_SETTINGS = """
[retry]
attempts = 0
[schedules.minutely]
cron = "* * * * *"
group = "scheduled"
[target_groups.regions]
include = [{ connection = "east" }, { connection = "west" }]
"""
_SOURCE_TABLE = """
    CREATE TABLE {table} (id int, quantity int);
    CREATE PROCEDURE log_{table}_watermark(execution_id int) LANGUAGE plpgsql AS $$
    DECLARE max_id int := (SELECT max(id) FROM {table});
    BEGIN
        CALL sprockit.usp__LogExecutionProperty(execution_id, 'SprockitProcessWatermark', max_id);
    END $$"""


def _build_extract_process(table, columns, output_table, **attributes):
    script = f"""
        CALL log_{table}_watermark(:sprockitExecutionId);
        SELECT {columns} FROM {table} WHERE id > CAST(:SprockitProcessWatermark AS int)"""
    output = f'<OutputTable connection="warehouse" name="{output_table}"/>'
    extra = build_parameters(SprockitProcessWatermark=0) + output
    return build_process(f"extract {table}", build_sql(script), extra=extra, **attributes)


_PROCESSES = (
    # A quantity of 0 makes the target fail.
    _build_extract_process(
        "orders", "id, 60 / quantity AS price", "all_orders", targetGroup="regions"
    ),
    _build_extract_process("refunds", "id", "all_refunds", connection="east"),
    build_process(
        "count orders",
        build_sql("SELECT count(*) AS order_count FROM all_orders"),
        extra='<OutputTable name="totals" mode="replace"/>',
        connection="warehouse",
        after=["extract orders"],
    ),
    build_process("announce", build_command("echo 'Geladen: größer'"), after=["count orders"]),
    build_process("tick", build_command("true"), group="scheduled"),
)


@contextmanager
def create_project(directory, dialect, postgresql):
    """Yield a `ProjectFixture` for the release scenario in `directory`.

    The fixture has the project's files. Its `urls` attribute maps the name of each
    empty database to its URL.
    """
    with ExitStack() as cleanup:
        urls = {}
        for name in ("store", "warehouse", *SOURCES):
            if dialect == "sqlite" and name not in SOURCES:
                urls[name] = f"sqlite:///{directory}/{name}.db"
                continue
            # The names are fixed, because a target is named after its database.
            admin = cleanup.enter_context(postgresql.connect())
            admin.execute(f"CREATE DATABASE {name}")
            cleanup.callback(admin.execute, f"DROP DATABASE {name} WITH (FORCE)")
            urls[name] = postgresql.build_url(name)
        project = cleanup.enter_context(closing(ProjectFixture(directory, urls["store"])))
        project.urls = urls
        project.write_settings(_SETTINGS, **{name: urls[name] for name in ("warehouse", *SOURCES)})
        project.write_processes(*_PROCESSES)
        yield project


def write_history(project):
    """Run the four batches of the release scenario.

    The first is scheduled. The next two load rows 1-4 and 101-104. The last fails on row 105 of the
    source `west`.
    """
    for source in SOURCES:
        for table in ("orders", "refunds"):
            project.run_query(_SOURCE_TABLE.format(table=table), project.urls[source])
        project.run("install-logging", source)
    project.run("configure")
    project.run("property", "set", "MaxConcurrentHandlers", 3)
    coordinator = project.start("coordinator")
    wait_until(lambda: "ended Done" in coordinator.output, "the schedule to fire", 90)
    coordinator.process.terminate()
    coordinator.wait()
    for first_id, west_quantity, exit_code in ((1, 1, 0), (3, 1, 0), (5, 0, 1)):
        ids = f"FROM generate_series({first_id}, {first_id + 1}) id"
        project.run_query(f"INSERT INTO refunds SELECT id {ids}", project.urls["east"])
        project.run_query(f"INSERT INTO orders SELECT id, 2 {ids}", project.urls["east"])
        project.run_query(
            f"INSERT INTO orders SELECT id + 100, {west_quantity} {ids}", project.urls["west"]
        )
        project.run("submit-batch", "--group", "default", exit_code=exit_code)


def read_reports(project):
    reports = {arguments: project.run_json(*arguments.split()) for arguments in REPORT_COMMANDS}
    for schedule in reports["schedules"]:
        del schedule["next"]
    return reports


def get_dump_path(name, dialect):
    return DUMP_DIRECTORY / (f"{name}.sql" if name in SOURCES else f"{dialect}-{name}.sql")


def restore_dumps(project, dialect, postgresql):
    for name, url in project.urls.items():
        script = get_dump_path(name, dialect).read_text(encoding="utf-8")
        if url.startswith("sqlite"):
            with closing(sqlite3.connect(project.root / f"{name}.db")) as connection:
                connection.executescript(script)
        else:
            postgresql.run_script(name, script)


def dump_sqlite_database(path):
    with closing(sqlite3.connect(path)) as connection:
        (mode,) = connection.execute("PRAGMA journal_mode").fetchone()
        return "\n".join([f"PRAGMA journal_mode = {mode};", *connection.iterdump(), ""])


def remove_host_name(text):
    return text.replace(f"etl@{os.uname().nodename}", "etl@example")


def _dump_database(project, name, postgresql):
    if project.urls[name].startswith("sqlite"):
        return dump_sqlite_database(project.root / f"{name}.db")
    dump = postgresql.run_client("pg_dump", name, "--no-owner")
    # Section headers, and commands that older versions of psql and PostgreSQL lack.
    ignored_pattern = (
        r"^(--\n-- .*\n--\n+|-- Dumped .*\n|\\(un)?restrict .*\n|SET transaction_timeout.*\n)"
    )
    return re.sub(ignored_pattern, "", dump, flags=re.MULTILINE).strip() + "\n"


def _regenerate_dumps(checkout, dialect, postgresql):
    with (
        tempfile.TemporaryDirectory() as directory,
        create_project(Path(directory).resolve(), dialect, postgresql) as project,
    ):
        project.environment.update(PYTHONPATH=str(checkout), LOGNAME="etl")
        assert project.run_json("upgrade")["to"] == "0001", f"{checkout} is not the release."
        write_history(project)
        texts = {
            get_dump_path(name, dialect): _dump_database(project, name, postgresql)
            for name in project.urls
        }
        reports = json.dumps(read_reports(project), indent=1)
        texts[DUMP_DIRECTORY / f"{dialect}-reports.json"] = f"{reports}\n"
        for path, text in texts.items():
            path.write_text(remove_host_name(text), encoding="utf-8")


if __name__ == "__main__":
    with PostgresqlTestServer() as server:
        for store_dialect in DIALECTS:
            _regenerate_dumps(Path(sys.argv[1]).resolve(), store_dialect, server)
