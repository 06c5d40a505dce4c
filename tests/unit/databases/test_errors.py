"""The category of each dialect's errors."""

import psycopg
import pyodbc
import pytest
from sqlalchemy.exc import DBAPIError, OperationalError

from orchestrator.databases import get_database
from orchestrator.databases.errors import ErrorCategory, build_connection_error
from orchestrator.databases.postgresql.pooler import SharedSessionError
from orchestrator.model.execution import ProcessFailed
from orchestrator.model.execution_errors import Failure

FAILURES = [
    ("postgresql", Failure("deadlock detected", sql_state="40P01"), ErrorCategory.DEADLOCK),
    ("postgresql", Failure("could not serialize", 40001, "40001"), ErrorCategory.DEADLOCK),
    ("postgresql", Failure("lock timeout", sql_state="55P03"), ErrorCategory.LOCK_TIMEOUT),
    ("postgresql", Failure('relation "t" does not exist'), ErrorCategory.MISSING_TABLE),
    ("postgresql", Failure('column "c" does not exist', 42703, "42703"), ErrorCategory.OTHER),
    ("mssql", Failure("Deadlock victim.", 1205), ErrorCategory.DEADLOCK),
    ("mssql", Failure("Lock request time out.", 1222), ErrorCategory.LOCK_TIMEOUT),
    ("mssql", Failure("Invalid object name 'dbo.t'.", 208), ErrorCategory.MISSING_TABLE),
    ("mssql", Failure('relation "t" does not exist', 33557097), ErrorCategory.MISSING_TABLE),
    ("mssql", Failure("Duplicate key.", 2627, "23000"), ErrorCategory.OTHER),
    ("sqlite", Failure("no such table: t.", 1), ErrorCategory.MISSING_TABLE),
    ("sqlite", Failure("no such column: c.", 1), ErrorCategory.OTHER),
]


@pytest.mark.parametrize(("scheme", "failure", "expected"), FAILURES)
def test_a_dialect_classifies_its_failures(scheme, failure, expected):
    assert get_database(scheme).classify_error(ProcessFailed(failure)) is expected


@pytest.mark.parametrize("scheme", ["odbc", "oracle"])
@pytest.mark.parametrize(("failure", "expected"), [case[1:] for case in FAILURES])
def test_a_generic_driver_classifies_the_failures_of_every_dialect(scheme, failure, expected):
    assert get_database(scheme).classify_error(ProcessFailed(failure)) is expected


def build_odbc_error(sql_state, number):
    return pyodbc.Error(sql_state, f"[{sql_state}] It failed. ({number}) (SQLExecDirectW)")


@pytest.mark.parametrize(
    ("scheme", "driver_error", "expected"),
    [
        ("postgresql", psycopg.errors.DeadlockDetected(), ErrorCategory.DEADLOCK),
        ("postgresql", psycopg.errors.ReadOnlySqlTransaction(), ErrorCategory.TRANSIENT),
        ("postgresql", psycopg.errors.InsufficientPrivilege(), ErrorCategory.OTHER),
        ("mssql", build_odbc_error("40001", 1205), ErrorCategory.DEADLOCK),
        ("mssql", build_odbc_error("42000", 1222), ErrorCategory.LOCK_TIMEOUT),
        ("mssql", build_odbc_error("42000", 40501), ErrorCategory.TRANSIENT),
        ("mssql", build_odbc_error("42000", 229), ErrorCategory.OTHER),
    ],
)
def test_a_dialect_classifies_the_stores_errors(scheme, driver_error, expected):
    assert get_database(scheme).classify_error(DBAPIError(None, None, driver_error)) is expected


@pytest.mark.parametrize("scheme", ["sqlite", "postgresql", "mssql"])
def test_an_unrecognized_operational_error_is_transient(scheme):
    error = OperationalError(None, None, Exception("The connection was closed."))

    assert get_database(scheme).classify_error(error) is ErrorCategory.TRANSIENT


@pytest.mark.parametrize(
    ("message", "is_transient"),
    [
        ("Connection refused", True),
        ("the database system is starting up", True),
        ('password authentication failed for user "etl"', False),
        ("Login failed for user 'etl'.", False),
        ('database "dw" does not exist', False),
        (str(SharedSessionError()), False),
    ],
)
def test_a_connection_error_is_transient_unless_its_cause_is_permanent(message, is_transient):
    error = build_connection_error(Failure(message))

    assert error.is_transient is is_transient
    assert get_database("postgresql").classify_error(error).is_transient is is_transient
