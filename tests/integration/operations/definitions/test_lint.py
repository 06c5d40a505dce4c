"""The statements that `validate` has a server compile."""

import pytest
import sqlalchemy

from orchestrator.operations.definitions.validate import validate_process_files
from tests.support.dialects import build_dialect_params
from tests.support.process_xml import build_process, build_sql
from tests.support.project_files import write_project

SCRIPTS = {
    "misspelt column": "INSERT INTO b SELECT amont FROM orders WHERE id = :batch_id",
    "misspelt table": "INSERT INTO c SELECT id FROM ordres",
    "new table": "CREATE TABLE d (n INT); INSERT INTO d SELECT amont FROM orders",
    "valid": "DELETE FROM orders; INSERT INTO orders (id) VALUES (:batch_id)",
    "new column": "ALTER TABLE e ADD n INT",
    "reader of new column": "SELECT n FROM e",
}


@pytest.fixture(scope="module", params=build_dialect_params("lint", ["postgresql", "sqlserver"]))
def validation(request, tmp_path_factory, create_module_database):
    """The warnings for `SCRIPTS` and an invalid check, and the rows of `orders` afterwards."""
    url = create_module_database(request.param)
    processes = [build_process(name, build_sql(text)) for name, text in SCRIPTS.items()]
    check = '<Check name="c">SELECT * FORM orders</Check>'
    processes.append(build_process("checked", build_sql("SELECT 1 AS n"), extra=check))
    files = {"processes/a.xml": f"<Processes>{''.join(processes)}</Processes>"}
    project = write_project(tmp_path_factory.mktemp("project"), files, url)
    engine = sqlalchemy.create_engine(
        url, poolclass=sqlalchemy.NullPool, isolation_level="AUTOCOMMIT"
    )
    with engine.connect() as connection:
        for table in ("orders", "b", "c", "e"):
            connection.exec_driver_sql(f"CREATE TABLE {table} (id INT)")
        connection.exec_driver_sql("INSERT INTO orders VALUES (7)")
        result = validate_process_files(project, (), offline=False, strict=True)
        rows = connection.exec_driver_sql("SELECT id FROM orders").all()
    return {warning.split("'")[1]: warning for warning in result.warnings}, rows


def test_only_invalid_sql_has_warnings(validation):
    assert validation[0].keys() == {"misspelt column", "misspelt table", "new table", "c"}


def test_a_warning_names_the_unknown_column(validation):
    assert "amont" in validation[0]["misspelt column"]


def test_no_statement_runs(validation):
    assert validation[1] == [(7,)]
