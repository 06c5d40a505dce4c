"""Each file is loaded once."""

import gzip
import os

import pytest

from orchestrator.config.definition_validation import validate_definition
from orchestrator.config.project import Project
from orchestrator.transfer.files.source import FileSource
from tests.support.file_loads import build_load
from workers.runners import load


def write_numbers(loader, name, *numbers):
    return loader.write_file(name, "n\n" + "".join(f"{number}\n" for number in numbers))


def test_only_new_files_are_loaded(loader):
    path = write_numbers(loader, "a.csv", 1)
    loader.run_load()
    os.utime(path, (5, 5))
    write_numbers(loader, "b.csv", 1, 2)
    loader.run_load("./in/*.csv")
    assert loader.read_count == 2
    loader.run_load(f"{loader.directory}/*")
    assert loader.read_count == 0
    assert loader.load_values("n") == [1, 1, 2]


def test_an_unchanged_file_is_not_opened(sqlite_loader, monkeypatch):
    write_numbers(sqlite_loader, "a.csv", 1)
    sqlite_loader.run_load()
    monkeypatch.delattr(load.MatchedFiles, "compute_digest")
    monkeypatch.delattr(load, "open_data_file")
    assert sqlite_loader.try_load() is None


def test_a_moved_file_keeps_its_rows_and_a_new_file_can_take_its_name(loader):
    path = write_numbers(loader, "a.csv", 1)
    loader.run_load()
    path.rename(path.with_name("b.csv"))
    write_numbers(loader, "a.csv", 2)
    loader.run_load()
    assert loader.load_rows("n, sprockit_file") == [(1, "in/b.csv"), (2, "in/a.csv")]


def test_rotated_files_keep_their_rows(sqlite_loader):
    first, second = (write_numbers(sqlite_loader, f"{n}.csv", n) for n in (1, 2))
    sqlite_loader.run_load()
    second.rename(second.with_name("3.csv"))
    first.rename(second)
    write_numbers(sqlite_loader, "1.csv", 0)
    sqlite_loader.run_load()
    sqlite_loader.run_load()
    expected_rows = [(0, "in/1.csv"), (1, "in/2.csv"), (2, "in/3.csv")]
    assert sqlite_loader.load_rows("n, sprockit_file") == expected_rows


@pytest.mark.parametrize(("number", "expected_values"), [(1, [1]), (2, [1, 2])])
def test_a_file_that_is_compressed_after_its_load_is_skipped(
    sqlite_loader, number, expected_values
):
    path = write_numbers(sqlite_loader, "a.csv", 1)
    sqlite_loader.run_load()
    path.unlink()
    sqlite_loader.write_file("a.csv.gz", gzip.compress(f"n\n{number}\n".encode()))
    sqlite_loader.run_load()
    sqlite_loader.run_load()
    assert sqlite_loader.load_values("n") == expected_values


def test_a_link_to_a_matched_file_is_skipped(sqlite_loader):
    path = write_numbers(sqlite_loader, "a.csv", 1)
    path.with_name("latest.csv").symlink_to(path)
    sqlite_loader.run_load()
    assert sqlite_loader.load_rows("n, sprockit_file") == [(1, "in/a.csv")]


@pytest.mark.parametrize("has_metadata_columns", [True, False])
def test_append_mode_continues_the_history_of_replace_mode(sqlite_loader, has_metadata_columns):
    write_numbers(sqlite_loader, "a.csv", 1)
    write_numbers(sqlite_loader, "b.csv", 2)
    sqlite_loader.run_load(mode="replace", has_metadata_columns=has_metadata_columns)
    write_numbers(sqlite_loader, "b.csv", 3)
    assert "in/b.csv" in sqlite_loader.try_load()
    sqlite_loader.run_load(onChange="append")
    assert sqlite_loader.load_values("n") == [1, 2, 3]


@pytest.mark.parametrize(
    ("action", "expected_values"), [("replace", [2, 3]), ("append", [1, 2, 3])]
)
def test_a_changed_file_needs_on_change(loader, action, expected_values):
    path = write_numbers(loader, "a.csv", 1)
    write_numbers(loader, "b.csv", 2)
    loader.run_load()
    status = path.stat()
    write_numbers(loader, "a.csv", 3)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))

    assert f'onChange="{action}"' in loader.try_load()
    loader.run_load(onChange=action)
    loader.run_load()
    assert loader.load_values("n") == expected_values


def test_files_whose_names_differ_only_in_case_keep_their_own_rows(loader):
    write_numbers(loader, "a.csv", 1)
    loader.run_load()
    path = loader.directory / "A.csv"
    if path.exists():
        pytest.skip("The file system is case-insensitive.")
    write_numbers(loader, "A.csv", 20)
    loader.run_load()

    write_numbers(loader, "A.csv", 300)
    loader.run_load(onChange="replace")
    assert loader.load_values("n") == [1, 300]
    loader.run_sql("DELETE FROM sprockit_transfer_state")
    loader.run_load()
    assert loader.load_values("n") == [1, 300]
    path.rename(path.with_name("b.csv"))
    loader.run_load()
    assert loader.load_rows("n, sprockit_file") == [(1, "in/a.csv"), (300, "in/b.csv")]


def test_a_changed_file_is_merged_again(loader):
    loader.write_file("a.csv", "k,v\n1,a\n2,b\n")
    loader.run_load(mode="merge", key=("k",))
    loader.write_file("a.csv", "k,v\n2,c\n3,d\n")
    loader.run_load(mode="merge", key=("k",))
    assert loader.load_rows("k, v") == [(1, "a"), (2, "c"), (3, "d")]


def test_the_last_file_of_a_merge_supplies_a_shared_key(loader):
    options = {"mode": "merge", "key": ("K", "j")}
    loader.write_file("a.csv", "k,j,v\n1,x,a\n2,x,a\n2,y,a\n")
    loader.write_file("b.csv", "j;k;v\nx;2;b\nx;3;b\n")
    loader.write_file("c.jsonl", '{"k": 3, "j": "x", "v": "c"}\n')
    expected_rows = [(1, "x", "a"), (2, "x", "b"), (2, "y", "a"), (3, "x", "c")]
    for is_full_refresh in (False, True):
        loader.run_load(**options, is_full_refresh=is_full_refresh)
        assert loader.load_rows("k, j, v") == expected_rows


def test_a_merge_fails_if_the_current_row_of_a_key_is_ambiguous(sqlite_loader):
    sqlite_loader.write_file("feb.csv", "k,v\n2,new\n1,new\n")
    os.utime(sqlite_loader.write_file("jan.csv", "k,v\n1,old\n"), (5, 5))
    error = sqlite_loader.try_load(mode="merge", key=("k",))
    assert "in/feb.csv, line 3: The row's key is also in in/jan.csv" in error

    sqlite_loader.write_file("jan.csv", "k,v\n1,a\n1,b\n")
    assert "duplicate keys" in sqlite_loader.try_load(mode="merge", key=("k",))


@pytest.mark.parametrize("dialect", ["sqlite", "postgresql"])
def test_a_rejected_row_after_a_superseded_row_is_located(open_loader, dialect):
    loader = open_loader(dialect)
    loader.run_sql("CREATE TABLE loaded (k int, v int)")
    loader.write_file("a.csv", f"k,v\n1,1\n2,2\n3,{10**30 + 1}\n")
    loader.write_file("b.csv", "k,v\n1,4\n")
    assert "in/a.csv, line 4" in loader.try_load(mode="merge", key=("k",))


def test_a_merge_rejects_a_file_that_lacks_a_column(sqlite_loader):
    sqlite_loader.write_file("a.csv", "k,v\n1,a\n")
    sqlite_loader.run_load(mode="merge", key=("k",))
    sqlite_loader.write_file("b.csv", "k\n1\n")
    assert "no column 'v'" in sqlite_loader.try_load(mode="merge", key=("k",))


@pytest.mark.parametrize(
    "sql", ["DROP TABLE loaded", "DELETE FROM loaded", "DELETE FROM sprockit_transfer_state"]
)
def test_the_history_follows_the_table(loader, sql):
    write_numbers(loader, "a.csv", 1)
    loader.run_load()
    loader.run_sql(sql)
    loader.run_load()
    assert loader.load_values("n") == [1]


def test_a_file_without_rows_is_loaded_once_and_may_gain_rows(sqlite_loader):
    write_numbers(sqlite_loader, "a.csv")
    sqlite_loader.run_load()
    sqlite_loader.run_load()
    assert "0 loaded, of 1" in sqlite_loader.output
    write_numbers(sqlite_loader, "a.csv", 1)
    sqlite_loader.run_load()
    assert sqlite_loader.load_values("n") == [1]


def test_a_full_refresh_keeps_the_rows_of_deleted_files(loader):
    path = write_numbers(loader, "a.csv", 1)
    write_numbers(loader, "b.csv", 2)
    loader.run_load()
    path.unlink()
    write_numbers(loader, "b.csv", 3)
    loader.run_load(is_full_refresh=True)
    assert loader.load_values("n") == [1, 3]


def test_a_full_refresh_without_the_file_column_needs_every_file(sqlite_loader):
    options = {"has_metadata_columns": False, "is_full_refresh": True}
    path = write_numbers(sqlite_loader, "a.csv", 1)
    write_numbers(sqlite_loader, "b.csv", 2)
    sqlite_loader.run_load(**options)
    sqlite_loader.run_load(**options)
    path.unlink()
    assert "cannot distinguish" in sqlite_loader.try_load(**options)
    assert sqlite_loader.load_rows("*") == [(1,), (2,)]


def test_replace_mode_loads_all_files_and_needs_one(loader):
    paths = [write_numbers(loader, "a.csv", 1), write_numbers(loader, "b.csv", 2)]
    loader.run_load(mode="replace")
    paths[0].unlink()
    loader.run_load(mode="replace")
    paths[1].unlink()
    assert "No file matches in/*" in loader.try_load(mode="replace")
    assert loader.load_values("n") == [2]


def test_append_mode_allows_no_match_only_for_a_wildcard_after_a_load(sqlite_loader):
    assert "No file matches" in sqlite_loader.try_load()
    path = write_numbers(sqlite_loader, "a.csv", 1)
    sqlite_loader.run_load()
    path.unlink()
    assert sqlite_loader.try_load() is None
    assert "No file matches" in sqlite_loader.try_load("in/a.csv")


def test_a_file_that_changes_during_the_load_fails(loader, monkeypatch):
    loader.run_sql("CREATE TABLE loaded (n int)")
    write_numbers(loader, "a.csv", 1)
    get_columns = FileSource.get_columns

    def change_file_and_get_columns(source):
        write_numbers(loader, "a.csv", 1, 2)
        return get_columns(source)

    monkeypatch.setattr(FileSource, "get_columns", change_file_and_get_columns)
    assert "in/a.csv changed while it was being read" in loader.try_load()
    assert loader.load_values("n") == []


def test_a_file_that_another_execution_has_just_loaded_is_skipped(loader, monkeypatch):
    write_numbers(loader, "a.csv", 1)
    write_and_commit = load.write_and_commit

    def commit_after_another_load(*arguments):
        monkeypatch.undo()
        loader.run_transfer(build_load()._replace(name="other"))
        write_and_commit(*arguments)

    monkeypatch.setattr(load, "write_and_commit", commit_after_another_load)
    loader.run_load()
    assert loader.load_values("n") == [1]


MERGE_OPTIONS = {"mode": "merge", "key": ("k",)}


def write_rows(loader, name, rows, mtime):
    path = loader.write_file(name, f"k,v\n{rows}\n")
    os.utime(path, (mtime, mtime))
    return path


def test_a_merge_rejects_on_change_replace(tmp_path):
    errors = validate_definition(build_load(onChange="replace", **MERGE_OPTIONS), Project(tmp_path))
    assert any('onChange="replace" would delete rows' in str(error) for error in errors)


@pytest.mark.parametrize("name", ["k_9.csv", "k_8.csv"], ids=["changed", "late"])
def test_an_earlier_file_does_not_overwrite_a_later_one(loader, name):
    write_rows(loader, "k_9.csv", "1,old", 10)
    loader.run_load(**MERGE_OPTIONS)
    later_path = write_rows(loader, "k_10.csv", "1,new", 20)
    loader.run_load(**MERGE_OPTIONS)
    assert loader.read_count == 1
    write_rows(loader, name, "1,old\n2,b", 30)
    assert "key is also in in/k_10.csv" in loader.try_load(**MERGE_OPTIONS)

    later_path.touch()
    loader.run_load(**MERGE_OPTIONS)
    assert loader.load_rows("k, v") == [(1, "new"), (2, "b")]


@pytest.mark.parametrize("has_metadata_columns", [True, False])
@pytest.mark.parametrize("name", ["2026-01-02.csv", "2026-01-01.csv"], ids=["changed", "late"])
def test_a_merge_protects_the_rows_of_an_unmatched_later_file(loader, name, has_metadata_columns):
    options = MERGE_OPTIONS | {"has_metadata_columns": has_metadata_columns}
    write_rows(loader, "2026-01-02.csv", "1,old", 10)
    write_rows(loader, "2026-01-03.csv", "1,new", 20)
    loader.run_load(**options)
    write_rows(loader, name, "1,old\n2,b", 30)
    assert "in/2026-01-03.csv, which 'file' on" in loader.try_load(f"in/{name}", **options)
    assert loader.load_rows("k, v") == [(1, "new")]

    write_rows(loader, name, "2,b", 30)
    assert (loader.try_load(f"in/{name}", **options) is None) == has_metadata_columns


def test_a_new_file_overwrites_an_archived_file_with_a_later_name(sqlite_loader):
    path = write_rows(sqlite_loader, "jan.csv", "1,old", 10)
    sqlite_loader.run_load(**MERGE_OPTIONS)
    path.unlink()
    write_rows(sqlite_loader, "feb.csv", "1,new", 20)
    sqlite_loader.run_load(**MERGE_OPTIONS)
    assert sqlite_loader.load_rows("k, v") == [(1, "new")]


def test_a_row_of_a_json_file_is_superseded(loader):
    loader.write_file("a.jsonl", '{"k": 1, "v": "old"}\n{"k": 2, "v": "b"}\n')
    loader.write_file("b.csv", "k,v\n1,new\n")
    loader.run_load(**MERGE_OPTIONS)
    assert loader.load_rows("k, v") == [(1, "new"), (2, "b")]


@pytest.mark.parametrize("pattern", ["in/../in/*", "../project/in/*", "link/*", "*/*.csv"])
def test_another_path_to_a_loaded_file_is_skipped(sqlite_loader, pattern):
    sqlite_loader.directory.with_name("link").symlink_to(sqlite_loader.directory)
    write_numbers(sqlite_loader, "a.csv", 1)
    sqlite_loader.run_load()
    sqlite_loader.run_load(pattern)
    assert sqlite_loader.load_values("n") == [1]

    write_numbers(sqlite_loader, "a.csv", 2)
    assert "have changed" in sqlite_loader.try_load()
    sqlite_loader.run_load(onChange="replace")
    assert sqlite_loader.load_rows("n, sprockit_file") == [(2, "in/a.csv")]


def test_the_target_of_a_loaded_link_with_another_name_is_skipped(sqlite_loader):
    write_numbers(sqlite_loader, "a.csv", 1)
    (sqlite_loader.directory / "latest.csv").symlink_to("a.csv")
    sqlite_loader.run_load("in/latest.csv")
    sqlite_loader.run_load()
    assert sqlite_loader.load_rows("n, sprockit_file") == [(1, "in/a.csv")]


def test_a_merge_protects_an_unmatched_file_from_each_earlier_file(sqlite_loader):
    write_rows(sqlite_loader, "2.csv", "1,old", 10)
    archived_path = write_rows(sqlite_loader, "3.csv", "1,new", 20)
    sqlite_loader.run_load(**MERGE_OPTIONS)
    archived_path.unlink()
    write_rows(sqlite_loader, "1.csv", "5,late", 30)
    write_rows(sqlite_loader, "2.csv", "1,old\n2,b", 40)
    assert "in/3.csv, which 'file' on" in sqlite_loader.try_load(**MERGE_OPTIONS)
    assert sqlite_loader.load_rows("k, v") == [(1, "new")]

    write_rows(sqlite_loader, "2.csv", "1,old", 40)
    sqlite_loader.run_load(**MERGE_OPTIONS)
    assert sqlite_loader.load_rows("k, v") == [(1, "new"), (5, "late")]


def test_only_a_later_file_may_overwrite_the_row_of_an_unmatched_file(loader):
    archived_path = write_rows(loader, "2026-01-03.csv", "1,c\n2,c", 10)
    loader.run_load(**MERGE_OPTIONS)
    archived_path.unlink()
    write_rows(loader, "2026-01-02.csv", "2,b", 20)
    write_rows(loader, "2026-01-04.csv", "1,d", 30)
    assert "Merging in/2026-01-02.csv could overwrite" in loader.try_load(**MERGE_OPTIONS)

    write_rows(loader, "2026-01-02.csv", "1,b\n3,b", 20)
    loader.run_load(**MERGE_OPTIONS)
    assert loader.load_rows("k, v") == [(1, "d"), (2, "c"), (3, "b")]


def test_an_unchanged_later_file_may_lack_a_new_column(loader):
    write_rows(loader, "west.csv", "1,west", 20)
    loader.run_load(**MERGE_OPTIONS)
    loader.write_file("east1.csv", "k,v,w\n2,east,x\n")
    loader.run_load(**MERGE_OPTIONS)
    os.utime(loader.write_file("east2.csv", "k,v,w\n1,east,y\n3,east,z\n"), (10, 10))
    loader.run_load(**MERGE_OPTIONS)
    assert loader.load_rows("k, v, w") == [(1, "west", None), (2, "east", "x"), (3, "east", "z")]
