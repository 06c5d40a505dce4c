"""The ODBC connection string for a SQL Server target."""

import pytest

from orchestrator.config.project import Project
from orchestrator.databases.sqlserver.connection_string import build_connection_string
from orchestrator.databases.targets import resolve_target
from orchestrator.model.targets import Target


@pytest.mark.parametrize(
    ("login", "expected"),
    [
        ("s/master?", "Trusted_Connection=Yes"),
        ("s/master?Authentication=ActiveDirectoryMsi", "Authentication=ActiveDirectoryMsi"),
        ("client-id@s/master?Authentication=ActiveDirectoryMsi", "UID=client-id"),
    ],
)
def test_a_login_without_a_password_reaches_the_driver_for_each_target(tmp_path, login, expected):
    urls = {"eu": "mssql://etl:secret@eu/master?driver=D", "login": f"mssql://{login}"}

    _, url = resolve_target(Project(tmp_path, connections=urls), Target("eu", "t;1"), "login")

    text = build_connection_string(url)
    assert expected in text
    assert ("Trusted_Connection" in text) is ("Authentication" not in text)
    assert "Server=eu;Database={t;1}" in text
    assert "secret" not in text
