"""Creating, checking and migrating a store, on every database."""

import shutil
from pathlib import Path

import pytest
from alembic.script import ScriptDirectory
from sqlalchemy import inspect

from orchestrator.model.errors import PreconditionError
from orchestrator.operations.batches.stop import stop_batch
from orchestrator.operations.lookup import BatchSelector
from orchestrator.store import (
    schema,
    tables,
)
from tests.support.project import ProjectFixture

pytestmark = pytest.mark.empty_store


@pytest.mark.filterwarnings("ignore:Did not recognize type 'xml'")
def test_the_migrations_build_the_tables_that_the_code_expects(store):
    directory = Path(schema.__file__).with_name("migrations")
    assert ScriptDirectory(str(directory)).get_current_head() == schema.FORMAT
    with store.connect() as connection:
        inspector = inspect(connection)
        for table in tables.metadata.tables.values():
            table_names = {
                name.lower(): name
                for name in inspector.get_table_names(store.database.store_schema)
            }
            built_columns = inspector.get_columns(
                table_names[table.name.lower()], store.database.store_schema
            )
            assert {(column["name"].lower(), column["nullable"]) for column in built_columns} == {
                (column.name.lower(), column.nullable) for column in table.columns
            }


def test_commands_that_create_the_store_concurrently_all_succeed(any_store):
    commands = [any_store.start("property", "list") for _ in range(4)]

    assert [command.wait() for command in commands] == [0] * 4
    assert any_store.run_query("SELECT COUNT(*) FROM sprockit.Property") == [(13,)]


def test_another_programs_sprockit_schema_is_rejected_unmodified(any_store):
    if not any_store.store.startswith("sqlite"):
        any_store.run_query("CREATE SCHEMA sprockit")
    any_store.run_query("CREATE TABLE sprockit.Process (ProcessId INT)")

    for arguments in (["status"], ["upgrade"]):
        assert "did not create" in any_store.run(*arguments, exit_code=2).stderr

    any_store.run_query("CREATE TABLE sprockit.Lease (StillFree INT)")
    assert any_store.run_query("SELECT * FROM sprockit.Process") == []


def test_a_store_from_a_newer_version_is_rejected(any_store):
    assert any_store.run_json("upgrade") == {"from": None, "to": schema.FORMAT}
    any_store.run_query("UPDATE sprockit.store_format SET version_num = '9999'")

    for command_name in ("status", "upgrade"):
        assert "newer version" in any_store.run(command_name, exit_code=3).stderr


def test_only_upgrade_migrates_and_never_during_a_batch(
    reserved_batch, store_project, store, tmp_path, monkeypatch
):
    migrations = shutil.copytree(
        Path(schema.__file__).with_name("migrations"), tmp_path / "migrations"
    )
    (migrations / "versions/next.py").write_text(
        f"revision, down_revision = '9000', '{schema.FORMAT}'\ndef upgrade(): pass"
    )
    monkeypatch.setattr(schema, "__file__", str(tmp_path / "schema.py"))
    monkeypatch.setattr(schema, "FORMAT", "9000")
    with pytest.raises(PreconditionError, match="orchestrator upgrade"):
        schema.open_store(store_project)
    with pytest.raises(PreconditionError, match="Batch 1 is running"):
        schema.migrate_store(store)
    stop_batch(store_project, store, BatchSelector())

    schema.migrate_store(store)

    schema.open_store(store_project).disconnect()
    assert ProjectFixture(store_project.root, store_project.store).run_query(
        "SELECT Status FROM sprockit.uvw_Batch"
    ) == [("Stopped",)]
