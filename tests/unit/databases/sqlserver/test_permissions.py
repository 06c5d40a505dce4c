"""The permissions that each edition of SQL Server requires to end a session."""

import re

import pytest

from orchestrator.databases.sqlserver.permissions import find_missing_permissions


def build_query_runner(edition, major_version, granted=()):
    def run_query(sql):
        if "EngineEdition" in sql:
            return [(edition, major_version)]
        names = re.findall(r"HAS_PERMS_BY_NAME\(.*?, '([A-Z ]+)'\)", sql)
        return [[int(name in granted) for name in names]]

    return run_query


@pytest.mark.parametrize(
    ("edition", "major_version", "expected"),
    [
        (3, 15, ["VIEW SERVER STATE", "ALTER ANY CONNECTION"]),
        (2, 16, ["VIEW SERVER PERFORMANCE STATE", "ALTER ANY CONNECTION"]),
        (8, 12, ["VIEW SERVER STATE", "ALTER ANY CONNECTION"]),
        (5, 12, ["VIEW DATABASE STATE", "KILL DATABASE CONNECTION"]),
        (12, None, ["VIEW DATABASE STATE", "KILL DATABASE CONNECTION"]),
        (6, 10, ["VIEW DATABASE STATE"]),
    ],
)
def test_the_required_permissions_depend_on_the_edition(edition, major_version, expected):
    assert find_missing_permissions(build_query_runner(edition, major_version)) == expected


def test_a_granted_permission_is_not_reported():
    run_query = build_query_runner(3, 15, granted=["VIEW SERVER STATE"])

    assert find_missing_permissions(run_query) == ["ALTER ANY CONNECTION"]
