import pytest
from sqlalchemy.connectors.pyodbc import PyODBCConnector

from orchestrator.config.project import Project
from orchestrator.databases.target_groups import TargetMatcher
from orchestrator.databases.targets import resolve_connection
from orchestrator.model.targets import Target, TargetRule


@pytest.mark.parametrize(
    ("included_url", "excluded_url", "is_same"),
    [
        ("postgresql://db/a", "postgresql://u@DB:5432/a", True),
        ("postgresql://db/a", "postgresql://db/A", False),
        ("postgresql://db/a", "postgresql://db:5433/a", False),
        ("mssql://db/a", "mssql://db/A?port=1433", True),
    ],
)
def test_a_rule_matches_any_url_of_the_same_database(tmp_path, included_url, excluded_url, is_same):
    project = Project(tmp_path, connections={"included": included_url, "excluded": excluded_url})

    assert (Target("included", "a") in TargetMatcher(project, [TargetRule("excluded")])) == is_same


def test_postgresqls_odbc_driver_gets_the_port_as_a_separate_option(tmp_path):
    project = Project(tmp_path, connections={"a": "postgresql+pyodbc://u@db:6000/a?driver=D"})

    (text,), _ = PyODBCConnector().create_connect_args(resolve_connection(project, "a")[1])

    assert {"Server=db", "port=6000"} <= set(text.split(";"))
