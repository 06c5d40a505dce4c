"""Runs the PostgreSQL grants of the permissions page, and checks what each one allows."""

import re
import uuid

import pytest
import sqlalchemy

from tests.support.manual import DOCS, list_code_blocks
from tests.support.process_xml import build_process, build_sql

ROLES = ("orchestrator", "etl", "analyst", "loader", "mart_owner")


class GrantFixture:
    """A test database with the roles that docs/reference/permissions.md defines.

    Each role name has a random suffix, so that it is unique on the server.
    """

    def __init__(self, project, server):
        self._project, self._server = project, server
        self._database = server.create_database()
        suffix = uuid.uuid4().hex[:8]
        self._names = {role: f"{role}_{suffix}" for role in ROLES} | {"etl_store": self._database}
        self.run_sql("".join(f"CREATE ROLE {role} LOGIN PASSWORD 'secret';" for role in ROLES))

    def build_url(self, role=None):
        login = f"{self._names[role]}:secret" if role else "postgres"
        return self._server.build_url(self._database, login)

    def run_sql(self, sql, role=None):
        """Run `sql` as `role`, or as the superuser."""
        sql = re.sub(r"\w+", lambda word: self._names.get(word[0], word[0]), sql)
        return self._project.run_query(sql, self.build_url(role))

    def apply_section(self, section):
        (block,) = list_code_blocks(DOCS / "reference/permissions.md", "postgresql", section)
        self.run_sql(block.text)


@pytest.fixture
def grants(local, postgresql):
    return GrantFixture(local, postgresql)


def test_the_store_grants_allow_creating_and_reading_the_store(local, grants):
    local.environment["ORCHESTRATOR_STORE"] = grants.build_url("orchestrator")
    local.run("upgrade", exit_code=3)

    grants.apply_section("The store")
    local.run("upgrade")
    grants.apply_section("Reports")

    assert grants.run_sql("SELECT count(*) FROM sprockit.uvw_Batch", "analyst") == [(0,)]


def test_the_logging_grants_allow_logging_and_collecting(local, grants):
    local.write_settings(warehouse=grants.build_url())
    local.run("install-logging", "warehouse")
    log_sql = "CALL sprockit.usp__LogExecutionEvent(1, 'Loaded')"
    with pytest.raises(sqlalchemy.exc.ProgrammingError, match="permission denied"):
        grants.run_sql(log_sql, "loader")

    grants.apply_section("Logging")
    grants.run_sql(log_sql, "loader")

    collect_sql = "DELETE FROM sprockit.PendingLogEntry RETURNING EntryText"
    assert grants.run_sql(collect_sql, "etl") == [("Loaded",)]


def test_the_maintenance_grant_allows_refreshing_statistics(local, grants):
    grants.run_sql(
        "CREATE SCHEMA mart AUTHORIZATION mart_owner;"
        "CREATE TABLE mart.sales (id int) WITH (autovacuum_enabled = off);"
        "ALTER TABLE mart.sales OWNER TO mart_owner"
    )
    local.write_settings(warehouse=grants.build_url("etl"))
    load_sql = build_sql("INSERT INTO mart.sales SELECT generate_series(1, 1000)")
    local.write_processes(build_process("load", load_sql))

    grants.apply_section("Maintenance")
    local.run("submit-batch", "processes")

    assert grants.run_sql("SELECT reltuples FROM pg_class WHERE relname = 'sales'") == [(1000,)]


def test_the_sampling_grant_shows_the_statements_of_other_roles(grants):
    hidden_sql = (
        "SELECT count(*) > 0 FROM pg_stat_activity WHERE query = '<insufficient privilege>'"
    )
    assert grants.run_sql(hidden_sql, "etl") == [(True,)]

    grants.apply_section("Activity sampling")

    assert grants.run_sql(hidden_sql, "etl") == [(False,)]
