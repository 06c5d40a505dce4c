"""Migration 0002 converts each record of format 0001. See tests/support/release_records.py."""

from contextlib import closing

import pytest
from sqlalchemy import select

from orchestrator.config.project import Project
from orchestrator.databases.scopes import build_scopes
from orchestrator.model.execution import (
    ExecutionSpec,
    InDoubtExecution,
    PollResult,
    PollState,
    TargetList,
)
from orchestrator.model.job import DISABLED_REASON
from orchestrator.model.kinds import ProcedureOptions
from orchestrator.model.maintenance import MaintenanceSpec, TableName
from orchestrator.model.process import InferredResources, RetryPolicy
from orchestrator.model.recovery_token import RecoveryToken
from orchestrator.model.targets import Target
from orchestrator.operations.definitions.configure import configure_processes
from orchestrator.store import (
    batch_jobs,
    batches,
    executions,
    inference_cache,
    lost_executions,
    processes,
    schema,
    tables,
)
from orchestrator.store.store import Store
from tests.support.project import ProjectFixture
from tests.support.release_records import copy_project_files, restore_store

# The values that tests/release_dumps/write_records.py stores.
TARGET = Target("east", None)
POLL_STATE = PollState(1000.5, "a file ready.csv", {"ready.csv": ("digest", 1001.5)})
IN_DOUBT_COMMIT = InDoubtExecution(3, RecoveryToken("742"), {"Rows": "größer"}, "9")
IN_DOUBT_TARGET = InDoubtExecution(5, RecoveryToken("743", has_untagged_rows=True), {}, None)

ONLY_SQLITE = pytest.mark.parametrize("release_project", ["sqlite"], indirect=True)


@pytest.fixture(params=["sqlite", "postgresql", "sqlserver"])
def release_project(request, tmp_path, create_database, tds_server, monkeypatch):
    """A project whose store has format 0001."""
    url = create_database(request.param)
    copy_project_files(tmp_path)
    restore_store(tmp_path, url)
    monkeypatch.setenv("ERP_URL", tds_server.build_url("erp"))
    monkeypatch.setenv("ORCHESTRATOR_STORE", url)
    return Project.load(tmp_path)


@pytest.fixture
def store(release_project):
    with Store(release_project) as store:
        assert schema.migrate_store(store) == "0001"
        yield store


@pytest.fixture
def connection(store):
    with store.connect() as connection:
        yield connection


def test_configure_changes_only_the_definitions_that_have_new_defaults_or_inferred_fields(
    release_project, store
):
    configure_processes(release_project, store)

    with store.connect() as connection:
        stored = processes.load_processes(connection)
    assert len(stored) == 15
    assert [process.key for process in stored if process.version > 1] == [
        "erp.dbo.plain",
        "inferred",
    ]


@ONLY_SQLITE
def test_a_procedure_ignores_its_return_code_until_it_is_configured_again(connection):
    definitions = {p.key: p.definition for p in processes.load_processes(connection)}

    assert not definitions["erp.dbo.plain"].get_options(ProcedureOptions).fail_on_return_code


def test_a_disabled_job_is_still_recognized(release_project):
    with Store(release_project) as store:
        with store.transaction() as connection:
            schema_prefix = "" if connection.dialect.name == "sqlite" else "sprockit."
            connection.exec_driver_sql(
                f"UPDATE {schema_prefix}BatchProcess "
                "SET PassOverReason = 'Passed over: it is disabled.'"
            )
        schema.migrate_store(store)

        with store.connect() as connection:
            assert batch_jobs.load_jobs(connection, 1)[0].skip_reason == DISABLED_REASON


@ONLY_SQLITE
def test_inferred_resources_are_converted(connection):
    (process,) = processes.load_processes(connection, "inference")

    assert process.definition.inferred == InferredResources(("main.facts",), ("main.copy",))


@ONLY_SQLITE
def test_a_batch_context_is_converted(release_project, connection):
    context = batches.load_context(connection, 1)

    parameters = context.parameters
    assert parameters.project == {"region": "eu", "is_enabled": "true"}
    assert parameters.overrides == {"region": "us"}
    assert parameters.overrides_by_process == {"poll": {"region": "ch"}}
    assert context.due_at == parameters.built_in["batch_start"]
    scopes = build_scopes(release_project)
    # Format 0001 does not record the server and the catalog of a scope.
    by_name = {key: s._replace(server_key="", catalog=None) for key, s in scopes.by_name.items()}
    assert context.scopes == scopes._replace(by_name=by_name)
    assert context.retry == RetryPolicy(attempts=1, max_interval=30)
    assert (context.pools, context.selection) == ({"source": 2}, ["*"])


def test_job_states_are_converted(connection):
    fan_out, commit, poll = batch_jobs.load_jobs(connection, 1)

    assert commit.state.in_doubt_execution == IN_DOUBT_COMMIT
    assert poll.state.poll_state == POLL_STATE
    (target_state,) = (job.state for job in fan_out.targets)
    assert target_state.in_doubt_execution == IN_DOUBT_TARGET
    assert target_state.poll_state == PollState(0, "", {})
    assert target_state.earlier_execution_ids == [1]


@ONLY_SQLITE
def test_a_target_list_is_converted(connection):
    listing, _ = executions.load_progress(connection, [1, 2])

    assert listing.result == TargetList([TARGET, Target("erp", "tenant_1")])


@ONLY_SQLITE
def test_a_poll_result_is_converted(connection):
    _, poll = executions.load_progress(connection, [1, 2])

    assert poll.result == PollResult(POLL_STATE, 5)


def test_the_specs_and_tokens_of_lost_executions_are_converted(connection):
    fan_out, commit, _ = (job.definition for job in batch_jobs.load_jobs(connection, 1))
    no_maintenance = MaintenanceSpec([])
    maintenance = MaintenanceSpec([TableName("warehouse", "", "facts", 2)], 1, 30, 1, 10)
    poll_state = PollState(0, "", {})

    assert [
        lost_executions.find_unconfirmed_execution(connection, 1, execution_id)[:2]
        for execution_id in (3, 4, 5)
    ] == [
        (
            ExecutionSpec(commit, None, 1, None, None, [], None, no_maintenance),
            RecoveryToken("742"),
        ),
        (
            ExecutionSpec(commit, None, 1, IN_DOUBT_COMMIT, None, [], None, maintenance),
            RecoveryToken(),
        ),
        (
            ExecutionSpec(
                fan_out, "7", 1, IN_DOUBT_TARGET, TARGET, [1], poll_state, no_maintenance
            ),
            RecoveryToken(has_untagged_rows=True),
        ),
    ]


@ONLY_SQLITE
def test_summaries_of_the_older_analyzer_are_deleted(release_project):
    with Store(release_project) as store, store.connect() as connection:
        assert inference_cache.load_summaries(connection)

        schema.migrate_store(store)

        assert inference_cache.load_summaries(connection) == {}


@ONLY_SQLITE
def test_every_record_of_a_table_that_needs_many_queries_is_converted(release_project):
    with Store(release_project) as store, store.connect() as connection:
        connection.exec_driver_sql("PRAGMA foreign_keys = OFF")
        connection.exec_driver_sql(
            "WITH RECURSIVE ids(id) AS (SELECT 100 UNION SELECT id + 3 FROM ids WHERE id < 2000) "
            "INSERT INTO ProcessDefinition SELECT id, 1, Definition, CreatedDateTime "
            "FROM ids, ProcessDefinition WHERE ProcessId = 1"
        )

        schema.migrate_store(store)

        columns = tables.process_definition.c
        copies = select(columns.Definition).where(~columns.ProcessId.between(2, 99))
        assert len(connection.scalars(copies.distinct()).all()) == 1


@ONLY_SQLITE
def test_a_users_view_on_a_view_of_the_store_survives_the_column_renames(release_project):
    with closing(ProjectFixture(release_project.root, release_project.store)) as project:
        project.run_query("CREATE VIEW uvw_Batch AS SELECT Status FROM Batch")
        project.run_query("CREATE VIEW my_batches AS SELECT Status FROM uvw_Batch")

        with Store(release_project) as store:
            schema.migrate_store(store)

        assert project.run_query("SELECT * FROM my_batches") == [("Stopped",)]
