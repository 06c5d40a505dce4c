"""Processes that run on every member of a target group."""

import uuid
from contextlib import closing
from types import SimpleNamespace

import pytest
import sqlalchemy

from tests.support.process_xml import build_process, build_sql
from tests.support.project import ProjectFixture
from tests.support.store_templates import create_postgresql_store
from tests.support.waiting import wait_until

INTO_RESULTS = '<OutputTable connection="hub" name="audit.results"/>'


class TenantDatabases:
    """Numbered databases on one server. Table t in each holds that database's number."""

    def __init__(self, project, postgresql):
        self.project, self.server = project, postgresql
        self.prefix = f"t{uuid.uuid4().hex[:8]}_"
        self.hub = postgresql.build_url(postgresql.create_database())

    def add_databases(self, *numbers):
        for number in numbers:
            self.server.create_database(f"{self.prefix}{number}")
            self.create_table(number)

    def get_url(self, number):
        return self.server.build_url(f"{self.prefix}{number}")

    def get_target_name(self, number):
        return f"hub/{self.prefix}{number}"

    def create_table(self, number):
        self.project.run_query(f"CREATE TABLE t AS SELECT {number} AS n", self.get_url(number))

    def drop_table(self, number):
        self.project.run_query("DROP TABLE t", self.get_url(number))

    def write_settings(self, extra_settings="", **connections):
        rule = f'{{ connection = "hub", databases = "{self.prefix.upper()}*" }}'
        group = f"[target_groups.tenants]\ninclude = [{rule}]\n{extra_settings}"
        self.project.write_settings(group, hub=self.hub, **connections)

    def build_exclusion(self, number):
        return f'exclude = [{{ connection = "hub", databases = ["{self.prefix}{number}"] }}]'

    def read_rows(self, number):
        return sorted(n for (n,) in self.project.run_query("SELECT n FROM t", self.get_url(number)))

    def read_results(self):
        return sorted(n for (n,) in self.project.run_query("SELECT n FROM audit.results", self.hub))


@pytest.fixture
def tenants(local, postgresql):
    databases = TenantDatabases(local, postgresql)
    databases.write_settings()
    return databases


def build_tenant_process(name, text, extra="", **options):
    return build_process(name, build_sql(text), extra=extra, targetGroup="tenants", **options)


@pytest.fixture(scope="module")
def fifty_targets(tmp_path_factory, postgresql, redis_server):
    """A batch over 50 databases, of which number 7 fails, before and after its restart."""
    store = postgresql.build_url(create_postgresql_store(postgresql))
    recording = SimpleNamespace()
    with closing(
        ProjectFixture(tmp_path_factory.mktemp("project"), store, redis_server.url)
    ) as fleet:
        recording.tenants = tenants = TenantDatabases(fleet, postgresql)
        tenants.write_settings()
        tenants.add_databases(*range(50))
        tenants.drop_table(7)
        fleet.configure(
            build_tenant_process("collect", "SELECT n FROM t", INTO_RESULTS),
            build_process("report", reads=["audit.results"]),
        )

        recording.summary = fleet.run("submit-batch", exit_code=1).stdout
        recording.results = tenants.read_results()
        recording.statuses = fleet.get_statuses()
        recording.executions = fleet.run_json("executions")
        recording.worker_names = fleet.run_query("SELECT DISTINCT WorkerName FROM sprockit.Handler")
        recording.status_output = fleet.run("status").stdout

        tenants.create_table(7)
        tenants.add_databases(50)
        fleet.run("restart")
        recording.restart_executions = fleet.run_json("executions")[50:]
    return recording


@pytest.mark.xdist_group("fifty_targets")
def test_fifty_targets_run_once_each_across_the_workers(fifty_targets):
    expected_targets = map(fifty_targets.tenants.get_target_name, range(50))

    assert sorted(e["target"] for e in fifty_targets.executions) == sorted(expected_targets)
    assert len(fifty_targets.worker_names) == 2


@pytest.mark.xdist_group("fifty_targets")
def test_a_failed_target_blocks_dependants_but_no_other_target(fifty_targets):
    assert fifty_targets.results == [n for n in range(50) if n != 7]
    assert fifty_targets.statuses == {"collect": "Errored", "report": "Blocked"}


@pytest.mark.xdist_group("fifty_targets")
def test_a_failed_target_is_reported(fifty_targets):
    assert (
        f"Errored: collect on {fifty_targets.tenants.get_target_name(7)}" in fifty_targets.summary
    )
    assert "1 of 50 targets failed" in fifty_targets.status_output


@pytest.mark.xdist_group("fifty_targets")
def test_a_restart_runs_only_the_failed_target(fifty_targets):
    tenants, later = fifty_targets.tenants, fifty_targets.restart_executions

    assert tenants.read_results() == list(range(50))
    assert [(e["process"], e["target"]) for e in later] == [
        ("collect", tenants.get_target_name(7)),
        ("report", None),
    ]


@pytest.mark.xdist_group("fifty_targets")
def test_an_output_row_names_its_target_and_execution(fifty_targets):
    tenants, later = fifty_targets.tenants, fifty_targets.restart_executions
    metadata_columns = "sprockit_batch_id, sprockit_process, sprockit_target, sprockit_execution_id"

    assert tenants.project.run_query(
        f"SELECT {metadata_columns} FROM audit.results WHERE n = 7", tenants.hub
    ) == [(1, "collect", tenants.get_target_name(7), later[0]["id"])]


@pytest.mark.installed
def test_each_batch_runs_once_on_every_included_database_that_is_not_excluded(local, tenants):
    tenants.add_databases(1, 2)
    duplicate_rules = '{ connection = "one" }, { connection = "two" }'
    local.write_settings(
        f"[target_groups.tenants]\ninclude = ["
        f'{{ connection = "hub", databases = "{tenants.prefix}?" }}, '
        f"{duplicate_rules}]\n{tenants.build_exclusion(2)}",
        hub=tenants.hub,
        one=tenants.get_url(1),
        two=tenants.get_url(2),
    )
    local.configure(build_tenant_process("add", "INSERT INTO t VALUES (0)"))
    assert [t["name"] for t in local.run_json("targets", "TENANTS")] == [tenants.get_target_name(1)]

    local.run("submit-batch")
    tenants.add_databases(3)
    local.run("submit-batch")

    assert [tenants.read_rows(n) for n in (1, 2, 3)] == [[0, 0, 1], [2], [0, 3]]
    assert "2 targets" in local.run("targets", "tenants").stdout
    assert "Did you mean 'tenants'" in local.run("targets", "tenant", exit_code=2).stderr


@pytest.fixture(scope="module")
def empty_group(tmp_path_factory, postgresql):
    """An empty group, which is then allowed to be empty, and then cannot be listed."""
    recording = SimpleNamespace()
    with closing(ProjectFixture(tmp_path_factory.mktemp("project"))) as local:
        tenants = TenantDatabases(local, postgresql)
        tenants.write_settings()
        local.configure(build_tenant_process("add", "SELECT 1"))
        recording.empty_summary = local.run("submit-batch", exit_code=1).stdout

        tenants.write_settings("allow_empty = true")
        local.run("restart")
        recording.attempt_statuses = local.get_attempt_statuses()

        tenants.hub += "_missing"
        tenants.write_settings("allow_empty = true")
        recording.listing_summary = local.run("submit-batch", exit_code=1).stdout
        recording.targets_error = local.run("targets", "tenants", exit_code=3).stderr
    return recording


@pytest.mark.xdist_group("empty_group")
def test_an_empty_group_fails(empty_group):
    assert "has no members" in empty_group.empty_summary


@pytest.mark.xdist_group("empty_group")
def test_allow_empty_skips_the_process_of_an_empty_group(empty_group):
    assert empty_group.attempt_statuses == ["Errored", "Skipped"]


@pytest.mark.xdist_group("empty_group")
def test_a_failed_listing_fails_despite_allow_empty(empty_group):
    assert "Listing the databases of 'hub'" in empty_group.listing_summary
    assert "does not exist" in empty_group.targets_error


@pytest.fixture(scope="module")
def slow_target(tmp_path_factory, postgresql):
    """A batch over four targets, of which number 30 exceeds the timeout."""
    recording = SimpleNamespace()
    with closing(ProjectFixture(tmp_path_factory.mktemp("project"))) as local:
        recording.tenants = tenants = TenantDatabases(local, postgresql)
        tenants.write_settings()
        tenants.add_databases(0, 1, 2, 30)
        retry = '<Retry attempts="1" initialInterval="0"/>'
        script = "SELECT pg_sleep(0.1 + n / 30 * 30) FROM t"
        local.configure(build_tenant_process("sleep", script, retry, timeout=1.5, maxParallelism=2))

        local.run("submit-batch", exit_code=1)

        recording.executions = local.run_json("executions")
    return recording


@pytest.mark.xdist_group("slow_target")
def test_each_target_has_its_own_timeout_and_retries(slow_target):
    tenants, executions = slow_target.tenants, slow_target.executions

    assert sorted((e["target"], e["status"]) for e in executions) == [
        *((tenants.get_target_name(n), "Done") for n in range(3)),
        *[(tenants.get_target_name(30), "TimedOut")] * 2,
    ]


@pytest.mark.xdist_group("slow_target")
def test_max_parallelism_limits_the_concurrent_targets(slow_target):
    executions = slow_target.executions

    concurrency_counts = [
        sum(o["start"] <= e["start"] < o["end"] for o in executions) for e in executions
    ]
    assert max(concurrency_counts) == 2


@pytest.fixture(scope="module")
def controlled_targets(tmp_path_factory, postgresql):
    """Three targets, of which 2 is skipped and 3 is excluded after they fail, and 1 is rewound."""
    recording = SimpleNamespace()
    with closing(ProjectFixture(tmp_path_factory.mktemp("project"))) as local:
        tenants = TenantDatabases(local, postgresql)
        tenants.write_settings()
        tenants.add_databases(1, 2, 3)
        tenants.drop_table(2)
        tenants.drop_table(3)
        local.configure(
            build_tenant_process("add", "INSERT INTO t VALUES (0)", writes=["t"]),
            build_process("after", reads=["tenants.public.t"]),
        )
        local.run("submit-batch", exit_code=1)
        recording.log = local.run("logs", "add", "--target", tenants.get_target_name(2)).stdout

        local.run("skip", "add", "--target", f"{tenants.prefix}2")
        tenants.write_settings(tenants.build_exclusion(3))
        local.run("restart")
        recording.after_skip = tenants.read_rows(1), local.trace.starts

        local.run("rewind", "add", "--target", tenants.get_target_name(1))
        local.run("restart")
        recording.after_rewind = tenants.read_rows(1), local.trace.starts
        recording.rewind_error = local.run("rewind", "add", "--target", "other", exit_code=2).stderr
    return recording


@pytest.mark.xdist_group("controlled_targets")
def test_logs_shows_the_error_of_one_target(controlled_targets):
    assert "does not exist" in controlled_targets.log


@pytest.mark.xdist_group("controlled_targets")
def test_skipping_or_excluding_the_failed_targets_unblocks_the_successor(controlled_targets):
    assert controlled_targets.after_skip == ([0, 1], ["after"])


@pytest.mark.xdist_group("controlled_targets")
def test_one_target_can_be_rewound(controlled_targets):
    assert controlled_targets.after_rewind == ([0, 0, 1], ["after", "after"])


@pytest.mark.xdist_group("controlled_targets")
def test_a_rewind_of_an_unknown_target_is_rejected(controlled_targets):
    assert "no target" in controlled_targets.rewind_error


def test_a_stop_and_a_new_coordinator_lose_no_target_and_repeat_none(fleet, postgresql):
    tenants = TenantDatabases(fleet, postgresql)
    tenants.write_settings()
    fleet.write_file(
        "orchestrator.toml", "lease_seconds = 2\n" + (fleet.root / "orchestrator.toml").read_text()
    )
    tenants.add_databases(1, 2, 3)
    fleet.configure(build_tenant_process("add", "INSERT INTO t VALUES (0)", maxParallelism=1))
    with postgresql.connect(f"{tenants.prefix}2") as holder, holder.transaction():
        holder.execute("LOCK t")
        first = fleet.start("submit-batch")
        wait_until(lambda: fleet.get_attempt_statuses() == ["Done", "Running"])
        first.kill()
        fleet.run("stop")

    assert fleet.get_statuses() == {"add": "Stopped"}
    fleet.run("restart")
    assert [tenants.read_rows(n) for n in (1, 2, 3)] == [[0, 1], [0, 2], [0, 3]]


@pytest.fixture(scope="module")
def procedure_batches(tmp_path_factory, postgresql):
    """Two batches of a procedure that logs its user and a watermark on two targets."""
    recording = SimpleNamespace()
    with closing(ProjectFixture(tmp_path_factory.mktemp("project"))) as local:
        recording.tenants = tenants = TenantDatabases(local, postgresql)
        tenants.add_databases(1, 2)
        role = f"{tenants.prefix}role"
        local.run_query(f"CREATE ROLE {role} LOGIN PASSWORD 'p@ss/word'", tenants.hub)
        local.environment["PASSWORD"] = "p@ss/word"
        tenants.write_settings(loader=tenants.server.build_url("postgres", f"{role}:${{PASSWORD}}"))
        local.run("install-logging", "tenants")
        for number in (1, 2):
            local.run_query(
                """CREATE PROCEDURE step(sprockitExecutionId int, sprockitProcessWatermark int = 0)
            LANGUAGE sql AS $$
                CALL sprockit.usp__LogExecutionProperty(sprockitExecutionId, 'who', current_user);
                CALL sprockit.usp__LogExecutionProperty(sprockitExecutionId,
                    'SprockitProcessWatermark', sprockitProcessWatermark + NUMBER)
            $$; GRANT USAGE ON SCHEMA sprockit TO PUBLIC""".replace("NUMBER", str(number)),
                tenants.get_url(number),
            )
        local.configure(
            build_process("public.step", "", targetGroup="tenants", credentials="loader")
        )

        local.run("submit-batch")
        local.run("watermark", "set", "public.step", 100, "--target", tenants.get_target_name(1))
        local.run("submit-batch")
        recording.project, recording.role = local, role
    return recording


@pytest.mark.xdist_group("procedure_batches")
def test_a_procedure_runs_on_its_targets_with_other_credentials(procedure_batches):
    local, role = procedure_batches.project, procedure_batches.role

    assert {e["properties"]["who"] for e in local.run_json("executions")} == {role}


@pytest.mark.xdist_group("procedure_batches")
def test_each_target_has_its_own_watermark(procedure_batches):
    local, tenants = procedure_batches.project, procedure_batches.tenants

    watermarks = {
        watermark["target"]: watermark["value"] for watermark in local.run_json("watermark", "list")
    }
    assert watermarks == {tenants.get_target_name(1): "101", tenants.get_target_name(2): "4"}


@pytest.mark.xdist_group("procedure_batches")
def test_setting_the_watermark_of_a_target_group_requires_a_target(procedure_batches):
    local = procedure_batches.project

    assert "--target" in local.run("watermark", "set", "public.step", 1, exit_code=2).stderr


@pytest.fixture(scope="module")
def replacing_batches(tmp_path_factory, postgresql):
    """Batches that replace rows after a target is excluded, and after a column is renamed."""
    recording = SimpleNamespace()
    with closing(ProjectFixture(tmp_path_factory.mktemp("project"))) as local:
        tenants = TenantDatabases(local, postgresql)
        tenants.write_settings()
        tenants.add_databases(1, 2, 3)
        replacing = INTO_RESULTS.replace("/>", ' mode="replace"/>')
        local.configure(build_tenant_process("collect", "SELECT * FROM t", replacing))
        local.run("submit-batch")
        tenants.write_settings(tenants.build_exclusion(3))
        local.run_query("UPDATE t SET n = 10", tenants.get_url(1))

        local.run("submit-batch")
        recording.replaced_results = tenants.read_results()

        local.run_query("ALTER TABLE t RENAME n TO m; UPDATE t SET m = 20", tenants.get_url(2))
        recording.failure_summary = local.run("submit-batch", exit_code=1).stdout
        recording.final_results = tenants.read_results()
    return recording


@pytest.mark.xdist_group("replacing_batches")
def test_each_target_replaces_its_own_rows(replacing_batches):
    assert replacing_batches.replaced_results == [2, 10]


@pytest.mark.xdist_group("replacing_batches")
def test_a_target_with_different_columns_fails_and_keeps_its_rows(replacing_batches):
    assert "lacks columns that the table has: n" in replacing_batches.failure_summary
    assert replacing_batches.final_results == [2, 10]


def test_removing_a_target_group_requires_a_rewind_and_deletes_the_targets_rows(local, tenants):
    tenants.add_databases(1, 2)
    tenants.drop_table(2)
    local.configure(build_tenant_process("collect", "SELECT n FROM t", INTO_RESULTS))
    local.run("submit-batch", exit_code=1)
    local.configure(
        build_process("collect", build_sql("SELECT 9 AS n"), extra=INTO_RESULTS, connection="hub")
    )

    assert "targetGroup has changed" in local.run("restart", exit_code=2).stderr
    local.run("rewind", "collect")
    local.run("restart")

    assert tenants.read_results() == [9]


def test_replace_mode_deletes_only_the_rows_of_its_own_process(local, tenants):
    tenants.add_databases(1)
    hub_group = '[target_groups.own]\ninclude = [{ connection = "hub" }]'
    tenants.write_settings(hub_group)
    shared = INTO_RESULTS.replace("/>", ' mode="replace" shared="true"/>')
    local.configure(
        build_tenant_process("a", "SELECT 1 AS n", shared),
        build_process("b", build_sql("SELECT 2 AS n"), extra=shared, targetGroup="own"),
    )
    local.run("submit-batch")
    assert tenants.read_results() == [1, 2]

    tenants.write_settings(f"allow_empty = true\n{tenants.build_exclusion(1)}\n{hub_group}")
    local.run("submit-batch")
    assert tenants.read_results() == [2]


def test_a_group_shares_resources_with_the_connections_and_groups_that_it_overlaps(local):
    def build_group(name, pattern):
        rule = f'{{ connection = "hub", databases = "{pattern}" }}'
        return f"[target_groups.{name}]\ninclude = [{rule}]\n"

    local.write_settings(
        build_group("tenants", "t_*") + build_group("eu", "t_eu*") + build_group("shops", "s_*"),
        hub="postgresql://db/hub",
        one="postgresql://db/t_1",
    )
    attribute_by_name = {
        "eu": "targetGroup",
        "shops": "targetGroup",
        "hub": "connection",
        "one": "connection",
    }
    local.configure(
        build_tenant_process("write", "SELECT 1", writes=["t"]),
        *(
            build_process(name, build_sql("SELECT 1"), reads=["t"], **{attribute: name})
            for name, attribute in attribute_by_name.items()
        ),
    )

    readers = {node["name"] for node in local.run_json("graph")["processes"] if node["needs"]}
    assert readers == {"eu", "one"}


def test_invalid_definitions_are_rejected_with_their_cause(local):
    local.write_settings(
        '[target_groups.tenants]\ninclude = [{ connection = "hub" }]', hub="sqlite:///a.db"
    )
    local.write_processes(
        build_process("a", targetGroup="tenants"),
        build_process("b", build_sql("SELECT 1"), targetGroup="tenant"),
        build_process("c", build_sql("SELECT 1"), targetGroup="tenants", connection="hub"),
        build_process("Other.dbo.d", "", targetGroup="tenants"),
        build_process("e", maxParallelism=2, pools="nope", queue="two words"),
        build_process("f", extra='<OutputTable name="a.b.c" mode="upsert"/>'),
        build_process("g", extra='<OutputTable connection="hub" name="t"/>'),
    )
    error_output = local.run("configure", exit_code=2).stderr
    for cause in (
        *("only <Sql>, <Copy> or a procedure", "Did you mean 'tenants'", "both a connection and"),
        *("every target would run the same", "no targetGroup", "no pool 'nope'", "'queue' must"),
        *("table or schema.table", "replace or merge", "only if it is <Sql>"),
    ):
        assert cause in error_output


def test_an_unknown_connection_in_a_group_is_rejected(local):
    local.write_settings(
        '[target_groups.g]\ninclude = [{ connection = "hbu" }]', hub="sqlite:///a.db"
    )
    assert (
        "orchestrator.toml:1: Target group 'g' names the unknown connection 'hbu'"
        in local.run("status", exit_code=2).stderr
    )


def test_a_target_can_be_on_the_same_server_as_the_store(warehouse):
    name = sqlalchemy.make_url(warehouse.url).database
    group = (
        f'[target_groups.tenants]\ninclude = [{{ connection = "hub", databases = "{name[:-1]}?" }}]'
    )
    warehouse.write_settings(group, hub=warehouse.store)
    warehouse.configure(build_tenant_process("add", "INSERT INTO dbo.t VALUES ('x')"))

    warehouse.run("submit-batch")
    warehouse.run("submit-batch")

    assert warehouse.read_rows() == ["x", "x"]
    assert warehouse.run_json("status")["processes"][0]["targets"] == [
        {"name": f"hub/{name}", "status": "Done", "display_status": "Done"}
    ]
    assert warehouse.run_query("SELECT COUNT(AvgDuration) FROM sprockit.Process") == [(1,)]
