"""Importing a driver script that its client runs from an ancestor directory."""

import pytest

from orchestrator.model.errors import InvalidConfigurationError
from orchestrator.operations.definitions.import_load import import_load
from tests.support.imports import UNREACHABLE_POSTGRESQL
from tests.support.project_files import write_project

STEP_FILES = {"etl/sql/a.sql": "TRUNCATE TABLE t1;", "etl/sql/b.sql": "TRUNCATE TABLE t2;"}


def import_driver(root, text, files=None, url=UNREACHABLE_POSTGRESQL):
    files = {"etl/sql/load.sql": text, **STEP_FILES, **(files or {})}
    project = write_project(root, files, url)
    return import_load(project, str(root / "etl/sql/load.sql"), None, "default").xml


@pytest.mark.parametrize(
    ("prefix", "copied_path"), [("", "etl/sql/c.csv"), ("sql/", "etl/c.csv"), ("etl/sql/", "c.csv")]
)
def test_paths_are_relative_to_the_directory_that_has_the_includes(tmp_path, prefix, copied_path):
    xml = import_driver(tmp_path, f"\\i {prefix}a.sql\n\\ir b.sql\n\\copy t3 FROM 'c.csv'")

    assert '<Sql file="../etl/sql/a.sql"/>' in xml
    assert '<Sql file="../etl/sql/b.sql"/>' in xml
    assert f"FROM '{copied_path}'" in xml


def test_a_sqlcmd_include_can_be_relative_to_an_ancestor(tmp_path):
    text = ":r sql\\a.sql\nGO\n:r sql\\b.sql\nGO"
    xml = import_driver(tmp_path, text, url="mssql://${UNSET_HOST}/dw")

    assert '<Sql file="../etl/sql/b.sql"/>' in xml


def test_two_directories_that_have_every_include_are_rejected(tmp_path):
    with pytest.raises(InvalidConfigurationError) as error:
        import_driver(tmp_path, "\\i sql/a.sql", {"sql/a.sql": "TRUNCATE t3;"})

    assert f"relative to {tmp_path / 'etl'} or {tmp_path}," in str(error.value)


def test_a_nearer_directory_that_has_only_some_includes_is_rejected(tmp_path):
    with pytest.raises(InvalidConfigurationError) as error:
        import_driver(tmp_path, "\\i sql/a.sql\n\\i sql/b.sql", {"etl/sql/sql/a.sql": "TABLE t3"})

    assert f"relative to {tmp_path / 'etl/sql'} or {tmp_path / 'etl'}," in str(error.value)


def test_a_farther_directory_that_has_only_some_includes_is_not_chosen(tmp_path):
    xml = import_driver(tmp_path, "\\i sql/a.sql\n\\i sql/b.sql", {"sql/a.sql": "TABLE t3"})

    assert '<Sql file="../etl/sql/a.sql"/>' in xml


def test_the_search_stops_at_the_root_of_the_repository(tmp_path):
    xml = import_driver(tmp_path, "\\i sql/a.sql", {"sql/a.sql": "TABLE t3", "etl/.git": ""})

    assert '<Sql file="../etl/sql/a.sql"/>' in xml


@pytest.mark.parametrize(
    ("command", "expected"),
    [("\\i sql/c.sql", "no file .*/etl/sql/c.sql"), ("\\connect other", "is not supported")],
)
def test_an_error_is_reported_from_the_directory_that_has_the_includes(tmp_path, command, expected):
    with pytest.raises(InvalidConfigurationError, match=f"load.sql:2: .*{expected}"):
        import_driver(tmp_path, f"\\i sql/a.sql\n{command}")
