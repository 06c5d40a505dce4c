"""Reading a job from msdb, whose tables are simulated in SQLite."""

import sqlite3
from contextlib import closing

import pytest

from orchestrator.importer.agent import load_agent_job
from orchestrator.inference.process_analyzer import ProcessAnalyzer
from orchestrator.model.errors import InvalidInputError, PreconditionError
from orchestrator.model.execution_errors import ProcessFailed
from orchestrator.operations.definitions.import_load import LoadImporter
from tests.support.project_files import UNREACHABLE_SQL_SERVER, write_project

MSDB_SQL = r"""
CREATE TABLE sysjobs (job_id int, name sysname, enabled tinyint, start_step_id int,
    notify_email_operator_id int);
CREATE TABLE sysoperators (id int, name sysname);
CREATE TABLE sysjobsteps (job_id int, step_id int, step_name sysname, subsystem sysname,
    command text, cmdexec_success_code int, on_success_action tinyint, on_success_step_id int,
    on_fail_action tinyint, on_fail_step_id int, database_name sysname, database_user_name sysname,
    retry_attempts int, retry_interval int, output_file_name text, proxy_id int);
CREATE TABLE sysjobschedules (job_id int, schedule_id int);
CREATE TABLE sysschedules (schedule_id int, name sysname, enabled int, freq_type int,
    freq_interval int, freq_subday_type int, freq_subday_interval int, freq_relative_interval int,
    freq_recurrence_factor int, active_start_date int, active_end_date int, active_start_time int,
    active_end_time int);
CREATE TABLE environment_references (reference_id bigint, environment_folder_name sysname,
    environment_name sysname);
INSERT INTO sysjobs VALUES (1, 'Nightly', 1, 1, 0);
INSERT INTO sysjobsteps VALUES
    (1, 2, 'mart', 'TSQL', 'DELETE FROM a', 0, 1, 0, 2, 0, 'Dw', NULL, 2, 1, NULL, NULL),
    (1, 1, 'stage', 'SSIS', '/ISSERVER \SSISDB\Etl\Sales\Load.dtsx /ENVREFERENCE 8',
        0, 3, 0, 2, 0, NULL, NULL, 0, 0, NULL, NULL);
INSERT INTO sysjobschedules VALUES (1, 5);
INSERT INTO sysschedules VALUES (5, 's', 1, 4, 1, 1, 0, 0, 0, 20200101, 99991231, 13000, 235959);
INSERT INTO environment_references VALUES (8, 'Shared', 'Production');
"""


class FakeMsdbSession:
    def __init__(self, database):
        self.database = database
        database.create_function("DATALENGTH", 1, len)
        database.executescript(MSDB_SQL)

    def run_query(self, sql, *values):
        sql = sql.replace("msdb.dbo.", "").replace("SSISDB.catalog.", "")
        try:
            return self.database.execute(sql, values).fetchall()
        except sqlite3.OperationalError as error:
            raise ProcessFailed(str(error)) from None


@pytest.fixture
def session():
    with closing(sqlite3.connect(":memory:")) as database:
        yield FakeMsdbSession(database)


@pytest.fixture
def context(tmp_path):
    project = write_project(tmp_path, {}, UNREACHABLE_SQL_SERVER)
    with ProcessAnalyzer(project) as analyzer:
        yield LoadImporter(project, analyzer).create_context("db")


def test_a_job_is_read_with_its_steps_and_schedule(session, context):
    load = load_agent_job(session, "Nightly", context)

    package, script = (entry.definition for entry in load.entries)
    assert package.options.environment == "Shared/Production"
    assert (script.name, script.body, script.retry.attempts) == ("mart", "DELETE FROM a", 2)
    assert 'cron = "30 1 * * *"' in load.comments[0]


def test_an_unreadable_ssis_catalog_leaves_the_reference_unresolved(session, context):
    session.run_query("DROP TABLE environment_references")

    load = load_agent_job(session, "Nightly", context)

    assert load.entries[0].definition.options.environment == "reference 8"


def test_an_unknown_job_gets_a_suggestion(session, context):
    with pytest.raises(InvalidInputError, match=r"no job 'Nigthly'\. Did you mean 'Nightly'"):
        load_agent_job(session, "Nigthly", context)


def test_an_unreadable_table_names_the_permission(session, context):
    session.run_query("DROP TABLE sysjobsteps")

    with pytest.raises(PreconditionError, match="needs SELECT on sysjobs"):
        load_agent_job(session, "Nightly", context)
