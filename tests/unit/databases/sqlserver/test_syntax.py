"""The splitting and classification of T-SQL batches and procedure definitions."""

import pytest

from orchestrator.databases import get_database
from orchestrator.databases.sqlserver.syntax import has_nested_calls, has_non_null_default


def test_splitting_preserves_each_batchs_text():
    batches = ["-- go\nSELECT 'a\nGO\n', [b\nGO\n] go\n", "/* /* */\nGO\n*/ retry: GOTO retry\n"]

    statements = get_database("mssql").split_script("go\r\n".join(batches) + "  GO;  -- end")

    assert [(s.text, s.line, s.placeholders) for s in statements] == [
        (batches[0], 1, ()),
        (batches[1], 8, ()),
    ]


@pytest.mark.parametrize(
    ("batch", "expected"),
    [
        ("IF 1 = 1 BEGIN BEGIN TRAN END", True),
        ("BEGIN TRY SELECT 'COMMIT', [ROLLBACK], @commit END TRY BEGIN CATCH END CATCH", False),
        ("CREATE OR ALTER PROCEDURE p AS BEGIN TRANSACTION; COMMIT", False),
    ],
)
def test_transaction_control_is_detected_outside_literals_and_modules(batch, expected):
    database = get_database("mssql")

    assert database.is_transaction_control(database.split_script(batch)[0]) is expected


@pytest.mark.parametrize(
    ("batch", "expected"),
    [
        ("INSERT t EXEC dbo.p", True),
        ("EXECUTE('SELECT 1')", True),
        ("/* first */ [dbo].[p] 1", True),
        ("sp_rename 'a', 'b'", True),
        (";WITH c AS (SELECT 'EXEC' AS [exec]) SELECT * FROM c", False),
        ("retry: DELETE t", False),
        ("BEGIN TRY DELETE t END TRY BEGIN CATCH END CATCH", True),
        ("CREATE OR ALTER PROC p AS EXEC q", False),
        ("CREATE TABLE view_count (n INT) EXEC q", True),
    ],
)
def test_a_batch_with_a_call_or_a_catch_may_end_the_transaction(batch, expected):
    database = get_database("mssql")

    assert database.may_end_transaction(database.split_script(batch)[0]) is expected


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("EXEC [Store].[sprockit].[usp__LogExecutionEvent] @id, 'EXEC p'", False),
        ("EXECUTE sprockit.usp__LogExecutionProperty 1, 'a', 2; EXEC dbo.p", True),
        ("EXEC dbo.usp__LogExecutionEvent 1, 'a'", True),
        ("EXEC ('sprockit.usp__LogExecutionEvent')", True),
    ],
)
def test_calls_to_the_logging_routines_are_not_nested_calls(body, expected):
    assert has_nested_calls(f"CREATE PROC p AS {body}") is expected


def test_an_output_parameter_has_a_default_only_if_the_default_is_not_null():
    header = """CREATE PROC p /* @a = 1 */ @a DECIMAL(9, 2) OUT, @b INT = NULL OUTPUT,
        @C INT = -5 OUT
        AS SET @a = 1"""

    assert [has_non_null_default(header, name) for name in "abc"] == [False, False, True]
