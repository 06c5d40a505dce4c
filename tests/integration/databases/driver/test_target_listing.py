"""Listing a target group's databases on SQL Server, by edition and permission."""

import pytest

from orchestrator.config.project import Project
from orchestrator.databases.target_groups import list_targets
from orchestrator.model.targets import TargetGroup, TargetRule
from tests.support.process_xml import build_process, build_sql
from tests.support.tds.tokens import encode_result

ENTERPRISE, AZURE_SQL_DATABASE, MANAGED_INSTANCE = 3, 5, 8


def add_listing_rules(
    server, names, *, edition=ENTERPRISE, database="master", permissions=(1, 1, 1), offline=()
):
    """Add rules to `server` that answer the listing queries with the databases `names`.

    `permissions` holds the flags for VIEW ANY DATABASE, ALTER ANY DATABASE and
    CREATE DATABASE in master.
    """
    rows = [(name, 0) if isinstance(name, str) else name for name in names]
    names_by_id = [(name,) for name in (*dict(rows), None, *offline)]
    server.add_rule("EngineEdition", encode_result(["", ""], (edition, database)))
    server.add_rule("HAS_PERMS_BY_NAME", encode_result(["", "", ""], permissions))
    server.add_rule("is_distributor", encode_result(["name", ""], *rows))
    server.add_rule(r"DB_NAME\(id\)", encode_result([""], *names_by_id))


def define_group(project, url, *patterns, **connections):
    rule = f'{{ connection = "hub", databases = {list(patterns)} }}'
    project.write_settings(f"[target_groups.tenants]\ninclude = [{rule}]", hub=url, **connections)


def list_members(server, root, *patterns):
    """Return the databases on `server` that match `patterns`."""
    group = TargetGroup((TargetRule("hub", patterns),))
    project = Project(root, connections={"hub": server.build_url()}, target_groups={"all": group})
    members, _ = list_targets(project, "all")
    return [member.database for member in members]


@pytest.mark.parametrize(
    ("server_state", "hint"),
    [
        ({"permissions": (0, 0, 0)}, "Grant it VIEW ANY DATABASE"),
        ({"permissions": (0, 0, None), "edition": MANAGED_INSTANCE}, "Grant it VIEW ANY DATABASE"),
        ({"edition": AZURE_SQL_DATABASE, "database": "tenant_1"}, "Connect to master"),
    ],
)
@pytest.mark.parametrize("patterns", [["tenant_*"], ["tenant_1", "tenant_2"]])
def test_an_incomplete_list_fails_and_deletes_no_rows(
    local, tds_server, create_database, server_state, hint, patterns
):
    sink = create_database("sqlite")
    local.run_query(
        "CREATE TABLE results AS SELECT 7 AS n, 'hub/tenant_2' AS sprockit_target", sink
    )
    add_listing_rules(tds_server, ["master", "tenant_1"], **server_state)
    define_group(local, tds_server.build_url(), *patterns, sink=sink)
    output = '<OutputTable connection="sink" name="results" mode="replace"/>'
    local.configure(
        build_process("count", build_sql("SELECT 1 AS n"), extra=output, targetGroup="tenants")
    )

    assert hint in local.run("submit-batch", exit_code=1).stdout
    assert local.run_query("SELECT * FROM results", sink) == [(7, "hub/tenant_2")]


@pytest.mark.parametrize(
    "server_state",
    [
        {"permissions": (1, 0, 0)},
        {"permissions": (0, 1, 0)},
        {"permissions": (0, 0, 1)},
        {"permissions": (None, None, 0), "edition": AZURE_SQL_DATABASE},
    ],
)
def test_each_sufficient_permission_lists_the_group(tds_server, tmp_path, server_state):
    add_listing_rules(tds_server, ["master", "tenant_1", "tenant_2"], **server_state)

    assert list_members(tds_server, tmp_path, "*") == ["tenant_1", "tenant_2"]


def test_exact_names_that_are_all_visible_need_no_permission(tds_server, tmp_path):
    add_listing_rules(tds_server, ["master", "tenant_1"], permissions=(0, 0, 0))

    assert list_members(tds_server, tmp_path, "Tenant_1") == ["tenant_1"]


def test_an_offline_database_that_the_catalog_view_hides_is_a_member(tds_server, tmp_path):
    add_listing_rules(tds_server, ["tenant_1"], permissions=(1, 0, 0), offline=["tenant_2"])

    assert list_members(tds_server, tmp_path, "*") == ["tenant_1", "tenant_2"]


@pytest.mark.parametrize(
    ("patterns", "expected"),
    [(["*"], ["sales"]), (["ssisdb", "distribution"], ["SSISDB", "distribution"])],
)
def test_system_databases_match_only_by_exact_name(tds_server, tmp_path, patterns, expected):
    names = ["master", "msdb", "SSISDB", "DWQueue", ("distribution", 1), "sales"]
    add_listing_rules(tds_server, names, permissions=(1, 0, 0))

    assert list_members(tds_server, tmp_path, *patterns) == expected
