"""Maintenance and activity sampling in T-SQL.

Not every T-SQL server has the management views, and none produces fragmentation or blocking on
demand. The queries therefore run against tables that replace the views, and the commands are only
recorded.
"""

import re
from contextlib import closing, contextmanager
from types import SimpleNamespace

import pytest

from orchestrator.databases import get_database, resolve_url
from orchestrator.databases.activity import walk_blocking_chain
from orchestrator.databases.session import NullListener
from orchestrator.databases.sqlserver.activity import read_activity
from orchestrator.databases.sqlserver.locks import build_context_info
from orchestrator.databases.sqlserver.maintenance import SqlServerMaintainer
from orchestrator.model.execution import ProcessFailed
from orchestrator.model.execution_errors import Failure
from orchestrator.model.maintenance import IndexAction, TableName
from tests.support.process_xml import build_process, build_sql
from tests.support.project import ProjectFixture

pytestmark = pytest.mark.xdist_group("sqlserver")

ONLINE = "ONLINE = ON (WAIT_AT_LOW_PRIORITY (MAX_DURATION = 1 MINUTES, ABORT_AFTER_WAIT = SELF))"


class FakeViewSession:
    def __init__(self, session, url):
        self.session, self.url = session, url
        self.commands = []
        self.edition, self.rejects_online_rebuild = 3, False

    def run_statements(self, *statements):
        for statement in statements:
            self.session.run_query(statement)

    def run_query(self, text, *values):
        if match := re.search(r"(ALTER INDEX|UPDATE STATISTICS) .*", text):
            self.commands.append(match[0])
            if self.rejects_online_rebuild and "ONLINE" in text:
                raise ProcessFailed(Failure("The index has a column of type text.", 2725))
            return []
        text = text.replace("SERVERPROPERTY('EngineEdition')", str(self.edition))
        return self.session.run_query(
            re.sub(r"sys\.(dm_|stats|indexes|partitions)", r"dbo.\1", text), *values
        )


@contextmanager
def open_fake_views(create_database, root):
    database, url = resolve_url(create_database("sqlserver"), root, "the server")
    with closing(database.connect(url, NullListener())) as session:
        yield FakeViewSession(session, url)


@pytest.fixture
def fake_views(create_database, tmp_path):
    with open_fake_views(create_database, tmp_path) as views:
        yield views


def create_maintenance_views(fake_views):
    """Create a table with stale statistics and fragmented indexes, and a view."""
    fake_views.run_statements(
        "CREATE TABLE dbo.[it's] (n INT)", "CREATE VIEW dbo.v AS SELECT 1 AS n"
    )
    ((table_id,),) = fake_views.session.run_query("SELECT object_id FROM sys.tables")
    fake_views.run_statements(
        f"""SELECT {table_id} AS object_id, * INTO dbo.stats FROM (VALUES
            (1, 'pk', 0, 0), (2, 'parted', 0, 0), (3, 'columns', 0, 0), (4, 'new', 0, 0),
            (5, 'frozen', 1, 0)) v (stats_id, name, no_recompute, has_filter)""",
        f"""SELECT {table_id} AS object_id, 0 AS is_disabled, 0 AS is_hypothetical,
            1 AS allow_page_locks, * INTO dbo.indexes
            FROM (VALUES (1, 'pk', 1), (2, 'parted', 2), (3, 'columns', 6), (5, 'frozen', 2))
            v (index_id, name, type)""",
        f"""SELECT {table_id} AS object_id, 1000 AS [rows], * INTO dbo.partitions
            FROM (VALUES (1), (2), (2), (5)) v (index_id)""",
        """CREATE FUNCTION dbo.dm_db_stats_properties (@object INT, @id INT) RETURNS TABLE AS RETURN
            SELECT * FROM (VALUES (1, 1000, 900), (2, 1000, 10), (3, 1000, 900), (4, NULL, NULL),
            (5, 1000, 900)) v (stats_id, [rows], modification_counter) WHERE stats_id = @id""",
        """CREATE FUNCTION dbo.dm_db_index_physical_stats
            (@db INT, @object INT, @index INT, @partition INT, @mode VARCHAR(20))
            RETURNS TABLE AS RETURN
            SELECT @object AS object_id, 0 AS index_level, 500 AS page_count, * FROM (VALUES
                (1, 1, 80, 'IN_ROW_DATA'), (1, 1, 0, 'LOB_DATA'), (2, 2, 45, 'IN_ROW_DATA'),
                (3, 1, 0, 'IN_ROW_DATA'), (5, 1, 60, 'IN_ROW_DATA')
            ) v (index_id, partition_number, avg_fragmentation_in_percent, alloc_unit_type_desc)""",
        "USE master",
    )


@pytest.fixture(scope="module")
def maintenance_views(create_module_database, tmp_path_factory):
    with open_fake_views(create_module_database, tmp_path_factory.mktemp("views")) as views:
        create_maintenance_views(views)
        yield views


@pytest.fixture
def maintenance(maintenance_views):
    """A maintainer with no recorded commands, and the table and indexes that it finds."""
    views = FakeViewSession(maintenance_views.session, maintenance_views.url)
    maintainer = SqlServerMaintainer(views, views.url)
    names = [TableName("db", "", name) for name in ("IT'S", "v", "unknown")]
    (table,) = maintainer.find_tables(names, None, with_statistics=True)
    indexes = {index.name: index for index in maintainer.list_indexes(table)}
    return SimpleNamespace(views=views, maintainer=maintainer, table=table, indexes=indexes)


def test_only_stale_statistics_are_updated(maintenance):
    table = maintenance.table

    maintenance.maintainer.refresh_statistics(
        table._replace(stale_statistics=sorted(table.stale_statistics))
    )

    assert maintenance.views.commands == ["UPDATE STATISTICS [dbo].[it's] ([new], [pk])"]


def test_the_fragmentation_of_each_rowstore_index_is_measured(maintenance):
    maintainer, table = maintenance.maintainer, maintenance.table

    percentages = [
        maintainer.measure_fragmentation(table, index) for index in maintainer.list_indexes(table)
    ]

    assert percentages == [80, 45, 60]


def test_an_index_is_reorganized(maintenance):
    maintenance.maintainer.defragment_index(
        maintenance.table, maintenance.indexes["pk"], IndexAction.REORGANIZE
    )

    assert maintenance.views.commands == ["ALTER INDEX [pk] ON [dbo].[it's] REORGANIZE"]


def test_a_partition_is_rebuilt_online(maintenance):
    maintenance.maintainer.defragment_index(
        maintenance.table, maintenance.indexes["parted"], IndexAction.REBUILD
    )

    assert maintenance.views.commands == [
        f"ALTER INDEX [parted] ON [dbo].[it's] REBUILD PARTITION = 2 WITH ({ONLINE})"
    ]


def test_a_rejected_online_rebuild_is_repeated_offline(maintenance):
    maintenance.views.rejects_online_rebuild = True

    maintenance.maintainer.defragment_index(
        maintenance.table, maintenance.indexes["pk"], IndexAction.REBUILD
    )

    assert maintenance.views.commands == [
        f"ALTER INDEX [pk] ON [dbo].[it's] REBUILD WITH ({ONLINE})",
        "ALTER INDEX [pk] ON [dbo].[it's] REBUILD",
    ]


def test_a_rebuild_on_standard_edition_is_offline_and_keeps_norecompute(maintenance):
    maintenance.views.edition = 2

    maintenance.maintainer.defragment_index(
        maintenance.table, maintenance.indexes["frozen"], IndexAction.REBUILD
    )

    assert maintenance.views.commands == [
        "ALTER INDEX [frozen] ON [dbo].[it's] REBUILD WITH (STATISTICS_NORECOMPUTE = ON)"
    ]


def test_a_blocking_chain_is_traced_through_a_parallel_request_to_an_idle_session(fake_views):
    context_info = f"0x{build_context_info(6, 8).hex()}"
    fake_views.run_statements(
        """CREATE TABLE dbo.dm_exec_sessions (session_id INT, context_info VARBINARY(128),
            login_name NVARCHAR(128), program_name NVARCHAR(128), status NVARCHAR(30))""",
        f"""INSERT INTO dbo.dm_exec_sessions VALUES (51, 0x01, 'etl', '', 'running'),
            (52, {context_info}, 'etl', '', 'running'), (53, NULL, 'ann', 'SSMS', 'sleeping')""",
        """SELECT * INTO dbo.dm_exec_requests FROM (VALUES
            (51, 'suspended', 0, 'CXPACKET', '', 9000, 1, 10, 24),
            (52, 'suspended', 53, 'LCK_M_X', 'KEY: 5', 4000, 2, 0, -1)
        ) v (session_id, status, blocking_session_id, wait_type, wait_resource, wait_time,
            sql_handle, statement_start_offset, statement_end_offset)""",
        """SELECT 53 AS session_id, CAST(NULL AS INT) AS parent_connection_id,
            3 AS most_recent_sql_handle INTO dbo.dm_exec_connections""",
        """SELECT * INTO dbo.dm_os_waiting_tasks FROM (VALUES
            (51, 51, 'CXPACKET', 'exchange', 9000), (51, 52, 'LCK_M_S', 'pagelock', 2500)
        ) v (session_id, blocking_session_id, wait_type, resource_description, wait_duration_ms)""",
        """CREATE FUNCTION dbo.dm_exec_sql_text (@handle INT) RETURNS TABLE AS RETURN
            SELECT CAST(s AS NVARCHAR(MAX)) AS [text] FROM (VALUES
            (1, 'one; SELECT 2; three'), (2, 'DELETE t'), (3, 'BEGIN TRAN')) v (h, s)
            WHERE h = @handle""",
    )

    # Session 51 has overwritten its CONTEXT_INFO, so only its lock identifies it.
    with get_database("mssql").open_internal_session(fake_views.url) as holder:
        holder.run_query(
            "EXEC sp_getapplock 'sprockit 5 execution 7 session 51', 'Exclusive', 'Session'"
        )
        (_, waiter, blocker), (depth, _, root_blocker) = walk_blocking_chain(
            read_activity(fake_views, 5, 7)
        )

    assert (waiter.details.statement, waiter.wait_type, waiter.wait_seconds) == (
        "SELECT 2",
        "LCK_M_S",
        2.5,
    )
    assert (blocker.details.execution, blocker.details.statement) == (8, "DELETE t")
    assert (depth, root_blocker.details) == (1, (53, None, "ann", "SSMS", "sleeping", "BEGIN TRAN"))


def test_the_real_views_are_read_or_their_absence_is_reported_once(tmp_path, create_database):
    url = create_database("sqlserver")
    with closing(ProjectFixture(tmp_path / "project", create_database("sqlserver"))) as project:
        project.write_settings(MyDb=url)
        project.run_query("CREATE TABLE dbo.t (n INT)", url)
        busy_loop = "DECLARE @end DATETIME2 = DATEADD(SECOND, 1, SYSDATETIME());"
        busy_loop += "WHILE SYSDATETIME() < @end SET @end = @end"
        project.configure(
            build_process("slow", build_sql(busy_loop), shares=["t"]),
            build_process("quick", build_sql("SELECT 1"), shares=["t"]),
        )
        project.run("property", "set", "ProcessManagerPollInterval", 0.2)
        project.run("property", "set", "DefaultIndexRebuildMode", 1)

        project.run("submit-batch")

        subjects = sorted(event["message"].split()[0] for event in project.run_json("events"))
        if "Babelfish" in project.run_query("SELECT @@VERSION", url)[0][0]:
            assert subjects == ["Activity", "Indexes", "Statistics"]
            assert project.run_json("activity", "--batch", 1) == []
        else:
            assert subjects == []
            assert "slow" in {
                wait["process"] for wait in project.run_json("activity", "--batch", 1)
            }
        assert project.run_json("activity") == []
