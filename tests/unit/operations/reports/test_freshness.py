"""Resource writes, the rules that make a resource stale, and the alerts that follow."""

import sqlite3
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import update

from orchestrator.databases.scopes import build_scopes
from orchestrator.graph.target_resources import TargetResolver
from orchestrator.model.errors import InvalidInputError
from orchestrator.model.targets import Target
from orchestrator.operations.batches.restart import restart_batch
from orchestrator.operations.definitions.validate import validate_process_files
from orchestrator.operations.lookup import BatchSelector
from orchestrator.operations.reports.freshness import list_freshness
from orchestrator.operations.reports.lineage import trace_lineage
from orchestrator.services.tasks.freshness_monitor import raise_stale_alerts
from orchestrator.store import retention, tables
from tests.support.process_xml import build_command, build_process, build_sql
from tests.support.project_files import write_project
from tests.support.simulated_batches import DONE, IN_DOUBT, PARTIAL, ROLLED_BACK, UNCHANGED

TENANTS = """
[target_groups.tenants]
include = [{ connection = "one" }, { connection = "two" }]
[connections.one]
url = "sqlite:///one.db"
[connections.two]
url = "sqlite:///two.db"
"""
MAX_AGE = '[resources."*"]\nmax_age_hours = 1\n'


def build_step(name, **options):
    return build_process(name, build_command(f"echo {name}"), **options)


def build_tenant_step(name, **options):
    script = build_sql(f"SELECT '{name}'")
    return build_process(name, script, targetGroup="tenants", infer="false", **options)


CHAIN = (
    build_step("load", writes=["raw"]),
    build_step("build", reads=["raw"], writes=["mart"], owner="sales data"),
)


def get_rows(simulation):
    return {row.name: row for row in list_freshness(simulation.project, simulation.store)}


def get_stale_rules(simulation):
    rows = get_rows(simulation).items()
    return {name: row.causes[0].rule.name for name, row in rows if row.is_stale}


def get_lineage(simulation, name):
    return trace_lineage(simulation.project, simulation.store, name)


def create_tables(root, *names):
    with closing(sqlite3.connect(root / "w.db")) as database:
        database.executescript("".join(f"CREATE TABLE {name} (n);" for name in names))


def move_writes_back(simulation, hours):
    time = datetime.now(UTC) - timedelta(hours=hours)
    with simulation.store.write_transaction() as (connection, _):
        connection.execute(
            update(tables.resource_write).values(StartDateTime=time, EndDateTime=time)
        )


def check_alerts(simulation):
    raise_stale_alerts(simulation.project, simulation.store)
    titles = simulation.read_rows(tables.alert, "Title")
    return [title for (title,) in titles]


def test_a_resource_is_stale_until_it_is_written_after_its_input(create_simulation):
    simulation = create_simulation(*CHAIN)
    assert get_stale_rules(simulation) == {"raw": "NEVER_WRITTEN", "mart": "NEVER_WRITTEN"}

    simulation.run_batch()
    assert get_stale_rules(simulation) == {}

    simulation.run_batch("load")
    assert get_stale_rules(simulation) == {"mart": "NEWER_INPUT"}
    assert get_rows(simulation)["mart"].reason == (
        "Its input raw has been written since: load, in batch 2."
    )


def test_a_partial_load_is_reported_with_its_batch_and_a_rollback_is_not(create_simulation):
    simulation = create_simulation(*CHAIN)
    simulation.run_batch()
    simulation.run_batch(outcomes={"load": ROLLED_BACK})
    assert get_stale_rules(simulation) == {}

    simulation.run_batch(outcomes={"load": PARTIAL})

    assert get_stale_rules(simulation) == {"raw": "PARTIAL_WRITE", "mart": "NEWER_INPUT"}
    for name in ("raw", "load"):
        lineage = get_lineage(simulation, name)
        assert (lineage.partial_write.batch_id, lineage.last_write_batch_id) == (3, 1)
    simulation.run_batch()
    assert get_stale_rules(simulation) == {}


def test_a_changed_definition_does_not_change_what_was_written(create_simulation):
    simulation = create_simulation(build_step("load", writes=["raw"]))
    simulation.run_batch()

    simulation.configure(build_step("load", writes=["raw", "added"]))
    assert get_lineage(simulation, "added").last_write is None

    simulation.configure(build_step("other name", writes=["raw"]))
    assert get_lineage(simulation, "raw").last_write.process == "load"
    assert get_stale_rules(simulation) == {}


def test_an_unchanged_execution_verifies_a_resource_without_writing_it(create_simulation):
    simulation = create_simulation(*CHAIN, settings=MAX_AGE)
    simulation.run_batch()
    move_writes_back(simulation, hours=2)
    assert get_stale_rules(simulation) == {"raw": "MAX_AGE", "mart": "MAX_AGE"}

    simulation.run_batch("load")
    simulation.run_batch("build", outcomes={"build": UNCHANGED})
    simulation.run_batch("load", outcomes={"load": UNCHANGED})

    assert get_stale_rules(simulation) == {}
    row = get_rows(simulation)["mart"]
    assert row.last_verified - row.last_write > timedelta(hours=1)


def test_each_table_of_a_target_group_has_its_own_last_write(create_simulation):
    simulation = create_simulation(build_tenant_step("each", writes=["t"]), settings=TENANTS)
    simulation.run_batch()

    simulation.run_batch(outcomes={"each on two": ROLLED_BACK})

    for name, expected in (("one", ("one", 2)), ("two", ("two", 1)), ("tenants", ("two", 1))):
        lineage = get_lineage(simulation, f"{name}.main.t")
        assert (lineage.last_write.target, lineage.last_write_batch_id) == expected
    assert get_rows(simulation)["tenants.main.t"].target == "two"


def test_a_target_is_compared_only_with_its_own_inputs(create_simulation):
    simulation = create_simulation(
        build_tenant_step("load", writes=["raw"]),
        build_tenant_step("build", reads=["raw"], writes=["mart"]),
        settings=TENANTS,
    )
    simulation.run_batch()

    simulation.run_batch("load", outcomes={"load on one": ROLLED_BACK})

    assert set(get_stale_rules(simulation)) == {"tenants.main.mart", "two.main.mart"}


def test_a_target_belongs_to_the_connection_with_its_server_and_database(tmp_path):
    urls = {"shop": "a/shop", "west": "b/shop", "server": "b/postgres"}
    settings = "".join(f'[connections.{n}]\nurl = "postgresql://{u}"\n' for n, u in urls.items())
    resolver = TargetResolver(build_scopes(write_project(tmp_path, {}, settings=settings)))

    targets = Target("shop", "shop"), Target("server", "shop"), Target("server", "other")

    assert list(map(resolver.get_database_key, targets)) == ["shop", "west", None]


def test_inputs_are_followed_through_an_object_process(create_simulation):
    view = build_process("view", "", reads=["raw"], Type="VIEW")
    simulation = create_simulation(
        CHAIN[0], view, build_step("build", reads=["view"], writes=["mart"])
    )
    simulation.run_batch()

    simulation.run_batch("load")

    assert get_stale_rules(simulation) == {"mart": "NEWER_INPUT"}


def test_a_table_makes_the_readers_of_a_view_stale_and_not_the_view(tmp_path, create_simulation):
    create_tables(tmp_path, "raw")
    simulation = create_simulation(
        build_process("load", build_sql("INSERT INTO raw VALUES (1)")),
        build_process("define", build_sql("CREATE VIEW v AS SELECT n FROM raw")),
        build_step("build", reads=["v"], writes=["mart"]),
    )
    simulation.run_batch()

    simulation.run_batch("load")

    assert get_stale_rules(simulation) == {"mart": "NEWER_INPUT"}


def test_a_snapshot_before_a_reload_is_not_stale(tmp_path, create_simulation):
    create_tables(tmp_path, "orders", "history")
    snapshot = build_process("snapshot", build_sql("INSERT INTO history SELECT n FROM orders"))
    reload = build_process("reload", build_sql("DELETE FROM orders; INSERT INTO orders VALUES (1)"))
    simulation = create_simulation(f'<Sequence name="nightly">{snapshot}{reload}</Sequence>')

    assert simulation.run_batch() == ["snapshot", "reload"]

    assert get_stale_rules(simulation) == {}


def test_a_short_name_is_matched_when_its_batch_lacks_the_full_name(create_simulation):
    simulation = create_simulation(CHAIN[0], build_step("build", reads=["db.main.raw"]))

    simulation.run_batch("load")

    assert get_stale_rules(simulation) == {}


def test_the_most_specific_pattern_gives_the_maximum_age(create_simulation):
    simulation = create_simulation(*CHAIN, build_step("log", writes=["audit"]))
    max_age_hours = {"*": 1, "*mart*": 2, "mart": 3, "r*": 5, "*w": 4}
    simulation.project = replace(simulation.project, max_age_hours=max_age_hours)

    hours = {name: row.max_age_seconds / 3600 for name, row in get_rows(simulation).items()}

    assert hours == {"audit": 1, "mart": 3, "raw": 4}
    with pytest.raises(InvalidInputError, match="matches 'marts'"):
        list_freshness(simulation.project, simulation.store, "marts")


def test_a_confirmed_commit_is_a_write_that_starts_with_the_in_doubt_execution(create_simulation):
    simulation = create_simulation(*CHAIN)

    simulation.run_batch(outcomes={"build": [IN_DOUBT, DONE]})

    in_doubt_start = dict(simulation.read_rows(tables.execution, "ExecutionId", "StartDateTime"))[2]
    rows = simulation.read_rows(tables.resource_write, "Outcome", "StartDateTime", "IsSuperseded")
    assert rows[1:] == [("Partial", in_doubt_start, True), ("Complete", in_doubt_start, False)]
    assert get_stale_rules(simulation) == {}


@pytest.mark.parametrize(
    ("earlier_outcome", "expected_rules"), [(DONE, {}), (PARTIAL, {"raw": "PARTIAL_WRITE"})]
)
def test_a_confirmed_rollback_restores_the_earlier_freshness(
    create_simulation, earlier_outcome, expected_rules
):
    simulation = create_simulation(CHAIN[0])
    simulation.run_batch()
    simulation.run_batch(outcomes={"load": earlier_outcome})
    simulation.run_batch(outcomes={"load": [IN_DOUBT, IN_DOUBT]})
    assert get_stale_rules(simulation) == {"raw": "PARTIAL_WRITE"}

    result = restart_batch(simulation.project, simulation.store, BatchSelector())
    simulation.finish_batch(result.batch, {"load": ROLLED_BACK})

    assert get_stale_rules(simulation) == expected_rules


def test_validate_warns_of_a_max_age_that_matches_nothing(create_simulation):
    settings = "[resources.mrat]\nmax_age_hours = 1\n" + MAX_AGE
    simulation = create_simulation(*CHAIN, settings=settings)

    result = validate_process_files(simulation.project, [], offline=True, strict=False)

    assert result.warnings == [
        "No process writes a resource that matches 'mrat', so its max_age_hours raises no alert."
    ]


def test_retention_deletes_only_superseded_writes(create_simulation):
    simulation = create_simulation(*CHAIN)
    simulation.run_batch()
    simulation.run_batch(outcomes={"build": ROLLED_BACK})

    with simulation.store.connect() as connection:
        list(retention.purge_history(connection, datetime.now(UTC) + timedelta(days=1)))

    rows = simulation.read_rows(tables.resource_write, "ResourceKey", "BatchId")
    assert rows == [("mart", 1), ("raw", 2)]
    assert simulation.read_rows(tables.batch, "BatchId") == [(2,)]
    assert get_lineage(simulation, "mart").last_write.process == "build"


def test_one_alert_is_raised_each_time_a_resource_becomes_stale(create_simulation):
    simulation = create_simulation(*CHAIN, settings="[resources.mart]\nmax_age_hours = 1")
    title = "mart is stale (owner: sales data)"
    assert check_alerts(simulation) == []
    simulation.run_batch()
    simulation.run_batch("load")

    running_batch = simulation.start_batch("build")
    assert check_alerts(simulation) == []
    simulation.finish_batch(running_batch, {"build": ROLLED_BACK})
    assert check_alerts(simulation) == [title]
    simulation.run_batch(outcomes={"build": PARTIAL})
    assert check_alerts(simulation) == [title]

    simulation.run_batch()
    assert check_alerts(simulation) == [title]
    move_writes_back(simulation, hours=2)
    assert check_alerts(simulation) == [title, title]


def test_an_unwritten_resource_raises_an_alert_once_its_process_is_old(create_simulation):
    simulation = create_simulation(CHAIN[0], settings=MAX_AGE)
    with simulation.store.write_transaction() as (connection, now):
        created_at = now - timedelta(hours=2)
        connection.execute(update(tables.process_definition).values(CreatedDateTime=created_at))

    assert check_alerts(simulation) == ["raw is stale"]


@pytest.mark.parametrize(("status", "effect"), [("Lost", "Unknown"), ("Stopped", "Partial")])
def test_an_interrupted_execution_is_a_partial_write(create_simulation, status, effect):
    simulation = create_simulation(CHAIN[0])

    simulation.run_batch(outcomes={"load": {"EndStatus": status, "Effect": effect}})

    assert simulation.read_rows(tables.resource_write, "Outcome") == [("Partial",)]
