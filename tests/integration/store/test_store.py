"""The tables and statements of a batch, on every database."""

from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import event, update
from sqlalchemy.engine import Engine

from orchestrator.config.project import Project
from orchestrator.databases.scopes import build_scopes
from orchestrator.operations.batches.control import rewind_process
from orchestrator.operations.batches.restart import restart_batch
from orchestrator.operations.batches.stop import stop_batch
from orchestrator.operations.batches.submit import start_batch
from orchestrator.operations.definitions.configure import configure_processes
from orchestrator.operations.lookup import BatchSelector
from orchestrator.state.active_batch import ActiveBatch
from orchestrator.store import (
    processes,
    schema,
    tables,
)
from orchestrator.store.definition_cache import get_graph
from tests.support.process_xml import build_command, build_process


@pytest.mark.installed
def test_a_batch_is_recorded_under_sprockits_names(any_store):
    any_store.configure(
        build_process("Dw.stg.Zürich_日本", writes=["Dw.stg.Orders"]),
        build_process(
            "Dw.dbo.Load", build_command("echo no >&2; exit 7"), reads=["stg.Orders"], writes=["f"]
        ),
        build_process("Mart", reads=["f"]),
    )

    any_store.run("submit-batch", exit_code=1)

    assert any_store.run_query(
        "SELECT p.DbName, p.ProcessName, p.Status, e.EndStatus, e.ErrorNumber, h.BatchId, h.Status "
        "FROM sprockit.Process p JOIN sprockit.Execution e ON e.ExecutionId = p.LatestExecutionId "
        "JOIN sprockit.Handler h ON h.HandlerId = e.HandlerId ORDER BY e.ExecutionId"
    ) == [
        ("Dw", "Zürich_日本", "Done", "Done", None, 1, "Finished"),
        ("Dw", "Load", "Errored", "Errored", 7, 1, "Finished"),
    ]
    assert any_store.run_query(
        "SELECT PredecessorFqName, SuccessorFqName, SuccessorStatus "
        "FROM sprockit.uvw_ProcessDependency ORDER BY SuccessorId"
    ) == [("Dw.stg.Zürich_日本", "Dw.dbo.Load", "Errored"), ("Dw.dbo.Load", "Mart", "Blocked")]
    assert any_store.run_query(
        "SELECT Status, DoneCount, BlockedCount FROM sprockit.uvw_Batch"
    ) == [("Errored", 1, 1)]
    assert any_store.run_query("SELECT COUNT(*) FROM sprockit.uvw_Resource") == [(4,)]
    assert any_store.run_query("SELECT COUNT(*) FROM sprockit.uvw_Process") == [(3,)]
    assert any_store.run_query("SELECT COUNT(*) FROM sprockit.Reservation") == [(0,)]
    assert any_store.run_query("SELECT ExecutionId, ErrorMessage FROM sprockit.Error") == [
        (2, "The command exited with code 7: no")
    ]
    ((configuration,),) = any_store.run_query("SELECT SprockitConfiguration FROM sprockit.Batch")
    assert 'name="BatchTimeout" value="1425"' in configuration
    any_store.run("skip", "Dw.dbo.Load")
    any_store.run("restart")


def test_averages_take_the_latest_successes_and_then_apply_the_mask(any_store, store):
    any_store.configure(
        build_process("a", writes=["t"]), build_process("b", reads=["t"], estimate=7)
    )
    any_store.inject_failure("b")
    for _ in range(3):
        any_store.run("submit-batch", exit_code=1)
    sunday = datetime(2026, 3, 8, tzinfo=UTC)
    with store.transaction() as connection:
        for batch_id, seconds in enumerate((100, 10, 30), 1):
            day = sunday + timedelta(days=batch_id - 1)
            for table in (tables.batch, tables.execution):
                times = {"StartDateTime": day, "EndDateTime": day + timedelta(seconds=seconds)}
                connection.execute(update(table).where(table.c.BatchId == batch_id).values(times))

    def get_weights_after_setting(name, value):
        any_store.run("property", "set", name, value)
        return [
            (node["avg_duration"], node["branch_weight"])
            for node in any_store.run_json("graph")["processes"]
        ]

    assert get_weights_after_setting("RollingAverageBatchCount", 2) == [(20, 27), (7, 7)]
    assert get_weights_after_setting("RollingAverageBatchDays", 1 + 2) == [(10, 17), (7, 7)]
    assert get_weights_after_setting("RollingAverageBatchDays", 1) == [(10, 17), (7, 7)]
    assert any_store.run_query("SELECT BranchWeight FROM sprockit.Process ORDER BY 1") == [
        (7,),
        (17,),
    ]


def test_a_batch_and_its_leader_share_one_graph(local):
    local.write_settings('ignore_resources = ["log"]', db="sqlite:///w.db")
    local.configure(build_process("a", writes=["t"]), build_process("b", reads=["t"]))
    store_project = Project.load(local.root)
    with schema.open_store(store_project) as store:
        batch = start_batch(store_project, store)
        with store.connect() as connection:
            definitions = [process.definition for process in processes.load_processes(connection)]
            graph = get_graph(definitions, build_scopes(store_project))

            assert ActiveBatch.load(connection, batch).state.graph is graph
    assert get_graph(definitions[:1], graph.scopes).barriers == []


def test_no_statement_exceeds_sql_servers_parameter_limit(local):
    local.write_processes(
        *(
            build_process(f"p{index}", reads=[f"t{index - 1}"], writes=[f"t{index}"])
            for index in range(3000)
        )
    )
    store_project, parameter_counts = Project(local.root), []

    def count_parameters(connection, cursor, statement, parameters, context, executemany):
        parameter_counts.append(statement.count("?"))

    event.listen(Engine, "before_cursor_execute", count_parameters)
    try:
        with schema.open_store(store_project) as store:
            configure_processes(store_project, store)
            start_batch(store_project, store)
            stop_batch(store_project, store, BatchSelector())
            assert (
                len(rewind_process(store_project, store, BatchSelector(), "p0").processes) == 3000
            )
            restart_batch(store_project, store, BatchSelector())
    finally:
        event.remove(Engine, "before_cursor_execute", count_parameters)

    assert 0 < max(parameter_counts) <= 2100
    assert len(parameter_counts) < 300
