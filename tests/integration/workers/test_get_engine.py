"""`orchestrator.get_engine`, inside a process and outside a batch."""

import os
import subprocess
import sys
from unittest.mock import Mock

import pytest
from sqlalchemy import QueuePool

import orchestrator
from orchestrator.model.errors import InvalidInputError
from tests.support.process_xml import build_command, build_process, build_python

_MODULE = """
import os
import sys

import orchestrator


def create_table(name="from_function"):
    os.chdir("/")
    with orchestrator.get_engine("wh").begin() as connection:
        connection.exec_driver_sql(f"CREATE TABLE {name} (id INTEGER)")


if __name__ == "__main__":
    create_table(sys.argv[1])
"""


@pytest.fixture
def write_connection(tmp_path, monkeypatch):
    """Return a function that sets the URL of `wh`. The working directory is inside the project."""
    for name in ("ORCHESTRATOR_PROJECT", "ORCHESTRATOR_ENV", "SPROCKIT_PROJECT"):
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "etl").mkdir()
    monkeypatch.chdir(tmp_path / "etl")
    return lambda url: (tmp_path / "orchestrator.toml").write_text(
        f'[connections.wh]\nurl = "{url}"'
    )


def query_scalar(engine, sql):
    with engine.connect() as connection:
        return connection.exec_driver_sql(sql).scalar()


def test_functions_and_commands_use_the_connection_of_the_environment(local):
    local.write_settings(wh="sqlite:///prod.db")
    local.write_file("orchestrator.dev.toml", '[connections.wh]\nurl = "sqlite:///${FILE}.db"')
    local.write_file("tables.py", _MODULE)
    local.write_processes(
        build_process("function", build_python("tables:create_table")),
        build_process("command", build_command(f"{sys.executable} tables.py from_command")),
    )

    local.run(
        "submit-batch", "processes", ORCHESTRATOR_ENV="dev", ORCHESTRATOR_PROJECT="", FILE="dev"
    )

    tables = local.run_query("SELECT name FROM sqlite_master", f"sqlite:///{local.root}/dev.db")
    assert sorted(tables) == [("from_command",), ("from_function",)]
    assert not (local.root / "prod.db").exists()


def test_outside_a_batch_a_relative_path_is_in_the_project_directory(write_connection, tmp_path):
    write_connection("sqlite:///wh.db")

    assert orchestrator.get_engine("WH").url.database == str(tmp_path / "wh.db")


@pytest.mark.parametrize(("query", "expected"), [("", 3_600_000), ("?timeout=2", 2000)])
def test_sqlite_has_a_busy_timeout(write_connection, query, expected):
    write_connection(f"sqlite:///wh.db{query}")

    assert query_scalar(orchestrator.get_engine("wh"), "PRAGMA busy_timeout") == expected


def test_options_reach_the_engine(write_connection):
    write_connection("sqlite:///wh.db")

    assert isinstance(orchestrator.get_engine("wh", poolclass=QueuePool).pool, QueuePool)


@pytest.mark.parametrize("dialect", ["postgresql", "sqlserver"])
def test_an_engine_connects_to_a_server(write_connection, create_database, dialect):
    write_connection(create_database(dialect))

    assert query_scalar(orchestrator.get_engine("wh"), "SELECT 1 + 1") == 2


def test_sql_server_gets_the_connection_string_of_a_process(write_connection, monkeypatch):
    write_connection("mssql://localhost/wh?driver=Driver&Authentication=ActiveDirectoryMsi")
    connect = Mock(side_effect=ConnectionRefusedError)
    monkeypatch.setattr("pyodbc.connect", connect)

    with pytest.raises(ConnectionRefusedError):
        orchestrator.get_engine("wh").connect()

    (connection_string,) = connect.call_args.args
    assert "LongAsMax=Yes" in connection_string
    assert "Trusted_Connection" not in connection_string


def test_a_password_variable_is_expanded_and_not_displayed(write_connection, monkeypatch):
    write_connection("postgresql://etl:${WH_PASSWORD}@localhost/wh")
    monkeypatch.setenv("WH_PASSWORD", "p@ss/word")

    engine = orchestrator.get_engine("wh")

    assert engine.url.password == "p@ss/word"
    assert "word" not in repr(engine)


@pytest.mark.parametrize(
    ("url", "name", "message"),
    [
        (None, "wh", "has no orchestrator.toml"),
        ("sqlite:///wh.db", "crm", "There is no connection 'crm'"),
        ("sqlite:///${UNSET_FILE}", "wh", "UNSET_FILE is not set"),
        ("odbc://localhost/wh?driver=Other", "wh", "no SQLAlchemy dialect is installed for 'odbc'"),
    ],
)
def test_an_unusable_connection_is_an_error(write_connection, url, name, message):
    if url:
        write_connection(url)

    with pytest.raises(InvalidInputError, match=message):
        orchestrator.get_engine(name)


def test_importing_the_package_does_not_import_sqlalchemy():
    program = "import orchestrator, sys; print('sqlalchemy' in sys.modules)"

    assert subprocess.check_output([sys.executable, "-c", program], env=os.environ) == b"False\n"
