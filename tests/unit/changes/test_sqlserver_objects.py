"""Features of SQL Server that Babelfish lacks, with a stub for the catalog."""

from types import SimpleNamespace

import pytest

from orchestrator.databases.fingerprints import ObjectReference
from orchestrator.databases.sqlserver.fingerprints import VOLATILITY_RULES, SqlServerFingerprinter


def inspect_table(column_type="int", generated_always_type=0, policies=()):
    rows_by_view = {
        "sys.tables": [(1, "U", "dbo", "t", None, 1, 0)],
        "sys.columns": [
            ("v", column_type, column_type, 8, 0, 0, None, 0, 0, generated_always_type)
        ],
        "sys.security_policies": policies,
    }

    def run_query(sql, *values):
        return next((rows for view, rows in rows_by_view.items() if view in sql), [])

    fingerprinter = SqlServerFingerprinter(SimpleNamespace(run_query=run_query))
    return fingerprinter.inspect_objects([ObjectReference("", "dbo", "t")])[0]


@pytest.mark.parametrize(
    ("column_type", "generated_always_type", "is_volatile"),
    [("timestamp", 0, True), ("datetime2", 1, True), ("datetime2", 0, False)],
)
def test_generated_column_is_volatile(column_type, generated_always_type, is_volatile):
    table = inspect_table(column_type, generated_always_type)
    assert bool(VOLATILITY_RULES.describe_volatility(table.generated_sql)) is is_volatile
    # The table can still be compared as an input.
    assert table.unsupported_reason is None


def test_table_with_a_security_policy_cannot_be_compared():
    assert inspect_table(policies=[("tenants",)]).unsupported_reason == "has row-level security"
