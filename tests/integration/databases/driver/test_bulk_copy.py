"""Bulk copy through Microsoft's driver, with the values and errors that Babelfish lacks."""

import pytest

from orchestrator.config.project import Project
from orchestrator.databases.results import Column, ValueType
from orchestrator.databases.table import RejectedRowError
from orchestrator.databases.targets import resolve_connection
from orchestrator.model.execution_errors import ProcessFailed
from tests.support.tds.engine import ScriptedEngine
from tests.support.tds.tokens import encode_error, encode_result

VARCHAR_TYPE_ID, MAX_LENGTH = 167, 4
COLLATION, COLLATION_ID, SORT_ID = "SQL_Latin1_General_CP1_CI_AS", 13632521, 52
#: The row of sp_describe_first_result_set for the nullable column `v varchar(4)`.
DESCRIPTION = [
    *(0, 1, "v", 1, VARCHAR_TYPE_ID, "varchar(4)", MAX_LENGTH, 0, 0, COLLATION),
    *[None] * 9,
    *(0, 0, 0),
    *[None] * 5,
    *(0, None, 1, 0, 0, None, None, None, VARCHAR_TYPE_ID, MAX_LENGTH, COLLATION_ID, SORT_ID),
]
ROWS = [("a",)] * 1001


def describe_table(session):
    if session.current_request.procedure == "sp_describe_first_result_set":
        return encode_result([""] * len(DESCRIPTION), DESCRIPTION)
    return None


@pytest.fixture
def insert_batches(tmp_path, tds_server):
    """A function that inserts batches of rows into a table with the one column `v`."""
    ScriptedEngine(tds_server)
    tds_server.add_rule("^$", describe_table)
    tds_server.add_rule(r"^SELECT DB_NAME\(\)", encode_result(["", ""], ["db", "dbo"]))
    tds_server.add_rule("SELECT name FROM sys.columns", encode_result([""], ["v"]))
    project = Project(tmp_path, connections={"sink": tds_server.build_url()})
    database, url = resolve_connection(project, "sink")

    def insert_into_table(*batches, code_page=1252):
        column = ["v", "varchar", MAX_LENGTH, 0, 0, 0, 1, code_page, COLLATION, 0]
        tds_server.add_rule("COLLATIONPROPERTY", encode_result([""] * len(column), column))
        with database.open_internal_session(url) as session:
            table = session.open_table("t")
            table.load_columns()
            table.insert_rows([Column("v", ValueType.TEXT)], batches)

    return insert_into_table


def test_a_bulk_copy_applies_constraints_and_triggers_and_keeps_nulls(insert_batches, tds_server):
    insert_batches(ROWS)

    (request,) = tds_server.find_requests("^insert bulk")
    assert request.sql.endswith("with(CHECK_CONSTRAINTS, FIRE_TRIGGERS,KEEP_NULLS)")


def test_a_server_error_fails_the_bulk_copy(insert_batches, tds_server):
    tds_server.add_rule("^BULK LOAD", encode_error("The session was the deadlock victim.", 1205))

    with pytest.raises(ProcessFailed, match="deadlock victim") as caught:
        insert_batches(ROWS)

    assert caught.value.failures[0].number == 1205


def test_a_nul_character_is_inserted_between_bulk_copies(insert_batches, tds_server):
    insert_batches(ROWS, [("\0",)], ROWS)

    requests = tds_server.find_requests("^(BULK LOAD|INSERT)")
    assert [request.sql.split()[0] for request in requests] == ["BULK", "INSERT", "BULK"]
    assert requests[1].values == ("\0",)


def test_the_index_of_a_rejected_row_counts_all_earlier_batches(insert_batches):
    with pytest.raises(RejectedRowError, match="right truncation") as caught:
        insert_batches(ROWS, [("\0",)], [("a",), ("abcde",)])

    assert caught.value.row_index == len(ROWS) + 2


def test_the_server_converts_text_to_any_other_code_page(insert_batches, tds_server):
    insert_batches(ROWS, code_page=932)

    assert sum(len(request.values) for request in tds_server.find_requests("^INSERT")) == len(ROWS)
