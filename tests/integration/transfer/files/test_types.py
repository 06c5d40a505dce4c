"""The types of loaded columns, from CSV, JSON Lines and Parquet."""

import json
from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID

import duckdb
import pytest


def write_parquet(loader, select_sql, name="a.parquet", options="FORMAT parquet"):
    with duckdb.connect() as connection:
        connection.execute(f"COPY ({select_sql}) TO '{loader.directory / name}' ({options})")


def test_identifiers_and_long_numbers_are_exact(loader):
    values = ["007", "+4930123", "12345678901234567890123", "12E3", "192.168.100.200"]
    values += ["9007199254740993", "0.12345678901234567890123"]
    loader.write_file("a.csv", f"a,b,c,d,e,f,g\n{','.join(values)}\n")
    loader.run_load()
    ((*stored_values, fraction),) = loader.load_rows("a, b, c, d, e, f, g")
    assert list(map(str, stored_values)) == values[:-1]
    assert Decimal(fraction) == Decimal(values[-1])


def test_the_last_value_takes_part_in_inference(loader):
    loader.write_file("a.csv", "a,b,c\n" + "1,1,\n" * 300 + "01,1.5,7\n")
    loader.run_load()
    assert set(loader.load_rows("a, b, c")) == {("1", 1, None), ("01", Decimal("1.5"), 7)}


def test_a_new_table_has_typed_columns(postgresql_loader):
    postgresql_loader.write_file(
        "a.csv", "a,b,c,d,e\nTRUE,2024-01-02T03:04:05.25,2024-01-02 03:04+0200,10:00:01,1.10\n"
    )
    postgresql_loader.run_load()
    assert postgresql_loader.load_rows("a, b, c, d, e::text") == [
        (
            True,
            datetime.fromisoformat("2024-01-02 03:04:05.25"),
            datetime(2024, 1, 2, 1, 4, tzinfo=UTC),
            time(10, 0, 1),
            "1.10",
        )
    ]


def test_an_existing_table_decides_how_text_is_parsed(loader):
    loader.run_sql("CREATE TABLE loaded (order_id int, note varchar(20), day date, other int)")
    loader.write_file("a.csv", "Order ID;Note;Day\n007;1,50;20240131\nNULL;NULL;NULL\n")
    loader.run_load(null="NULL")
    rows = loader.load_rows("order_id, note, day")
    assert [(i, note, day and str(day)) for i, note, day in rows] == [
        (7, "1,50", "2024-01-31"),
        (None, None, None),
    ]


def test_a_bad_value_is_located_and_nothing_is_loaded(loader):
    loader.run_sql("CREATE TABLE loaded (a int, b int)")
    loader.write_file("a.csv", "a,b\n1,2\n")
    loader.write_file("b.csv", "Title\n\na,b\n3,4\n\n5,n/a\n")
    assert "in/b.csv, line 6, column 'b': The value 'n/a' is not a valid" in loader.try_load()
    assert loader.load_rows("a") == []


@pytest.mark.parametrize(
    ("type_sql", "value"),
    [
        ("numeric(5, 2)", "1.2345"),
        ("int", "1.5"),
        ("int", "3000000000"),
        ("float8", "9007199254740993"),
        ("varchar(3)", "abcd"),
        ("int NOT NULL", ""),
    ],
)
def test_a_value_that_does_not_fit_is_located(postgresql_loader, type_sql, value):
    postgresql_loader.run_sql(f"CREATE TABLE loaded (k text, v {type_sql})")
    postgresql_loader.write_file("a.csv", "k,v\na,1\n")
    postgresql_loader.write_file("b.csv", f'k,v\n"a\nb",1\nc,{value}\n')
    assert "in/b.csv, line 4" in postgresql_loader.try_load()


def test_later_files_widen_add_and_omit_columns(loader):
    loader.write_file("a.csv", "n,day,empty\n1,2024-01-31,\n")
    loader.run_load()
    loader.write_file("b.csv", "N;Day;Empty;New\n2,5;29.02.2024;7;x\n")
    loader.run_load()
    loader.write_file("c.csv", "n,day\n3,2024-03-31\n")
    loader.run_load()
    rows = sorted(loader.load_rows("n, day, empty, new"))
    assert [(n, str(day), *others) for n, day, *others in rows] == [
        (1, "2024-01-31", None, None),
        (2.5, "2024-02-29", 7, "x"),
        (3, "2024-03-31", None, None),
    ]


@pytest.mark.parametrize(
    ("contents", "expected_text"),
    [
        ("zip,b\n01234,x\n", "line 2, column 'zip': The value '01234' would not keep its text"),
        ("zip,c\n1,x\n", "may have been renamed"),
    ],
)
def test_a_later_file_that_does_not_fit_fails(loader, contents, expected_text):
    loader.write_file("a.csv", "zip,b\n99999,x\n")
    loader.run_load()
    loader.write_file("b.csv", contents)
    assert expected_text in loader.try_load()


def test_files_of_different_formats_are_united_by_name(loader):
    loader.write_file("a.csv", "id,A\n1,x\n")
    loader.write_file("b.jsonl", '{"B": "y", "ID": 2.5}\n')
    write_parquet(loader, "SELECT 3 AS Id, 'z' AS a")
    loader.run_load()
    assert sorted(loader.load_rows("id, a, b")) == [
        (1, "x", None),
        (2.5, None, "y"),
        (3, "z", None),
    ]


def test_json_values_keep_their_text(loader):
    loader.write_file(
        "a.jsonl",
        '\ufeff{"n": 1.234, "s": "12", "o": {"x": [1.10]}, "f": 0.12345678901234567890123}\r\n\n'
        '{"S": "\\u00e9\\n\\"", "n": null, "o": "null"}\n{}\n{"s": ""}',
    )
    loader.run_load()
    rows = loader.load_rows("n, s, o, f")
    assert {(n and Decimal(str(n)), s, o, f and Decimal(f)) for n, s, o, f in rows} == {
        (Decimal("1.234"), "12", '{"x": [1.10]}', Decimal("0.12345678901234567890123")),
        (None, 'é\n"', "null", None),
        (None, None, None, None),
        (None, "", None, None),
    }


def test_a_json_number_is_never_an_identifier_or_ambiguous(sqlite_loader):
    sqlite_loader.write_file("a.jsonl", '{"a": 1e5, "b": 1.234}\n')
    sqlite_loader.run_load(decimal=",")
    assert sqlite_loader.load_rows("a, b") == [(100_000, 1.234)]


@pytest.mark.parametrize(
    ("line", "expected_text"),
    [
        ('{"a": 1', "The line is not a JSON object"),
        ("[1]", "The line is not a JSON object"),
        ('{"a": 1, "A": 2}', "Two columns are named 'a'"),
    ],
)
def test_an_invalid_json_line_is_located(sqlite_loader, line, expected_text):
    sqlite_loader.write_file("a.jsonl", '{"a": 1}\n\n' + line)
    assert f"in/a.jsonl, line 3: {expected_text}" in sqlite_loader.try_load()


def test_parquet_types_are_kept(postgresql_loader):
    identifier = UUID(int=5)
    write_parquet(
        postgresql_loader,
        "SELECT {'x': [1, 2]} AS a, 1.234::DECIMAL(9, 3) AS b, 0.1::FLOAT AS c, '007' AS d, "
        "DATE '2024-01-31' AS e, TIMESTAMPTZ '2024-01-31 10:00+02' AS f, '\\x00\\xFF'::BLOB AS g, "
        f"'{identifier}'::UUID AS h, TIMESTAMP_NS '2024-01-31 10:00:00.5' AS i, '' AS j, "
        "18446744073709551615::UBIGINT AS k",
    )
    postgresql_loader.run_load()
    ((nested, *values),) = postgresql_loader.load_rows("a, b, c, d, e, f, g, h, i, j, k")
    assert json.loads(nested) == {"x": [1, 2]}
    assert values == [
        Decimal("1.234"),
        0.1,
        "007",
        date(2024, 1, 31),
        datetime(2024, 1, 31, 8, tzinfo=UTC),
        b"\x00\xff",
        identifier,
        datetime.fromisoformat("2024-01-31 10:00:00.5"),
        "",
        2**64 - 1,
    ]


def test_parquet_values_are_converted_for_an_existing_table(loader):
    loader.run_sql("CREATE TABLE loaded (a int, b varchar(9), c int)")
    write_parquet(loader, "SELECT '12' AS a, 1.50 AS b, 3::DOUBLE AS c")
    loader.run_load()
    assert loader.load_rows("a, b, c") == [(12, "1.50", 3)]


def test_a_truncated_parquet_file_is_an_error(sqlite_loader):
    sqlite_loader.write_file("a.parquet", b"PAR1" + bytes(20))
    assert (
        "in/a.parquet: The file is damaged, or uses a Parquet feature" in sqlite_loader.try_load()
    )


def test_a_json_column_of_blank_strings_is_text(sqlite_loader):
    sqlite_loader.write_file("a.jsonl", '{"a": ""}\n{"a": " "}\n{"a": null}\n')
    sqlite_loader.run_load()
    assert set(sqlite_loader.load_values("a")) == {"", " ", None}


def test_a_decimal_comma_among_json_numbers_is_an_error(sqlite_loader):
    sqlite_loader.write_file("a.jsonl", '{"a": 2}\n{"a": "1,234"}\n')
    error = sqlite_loader.try_load(decimal=",", columnTypes="a decimal")
    assert "line 2, column 'a': The value '1,234' is ambiguous" in error


def test_int96_timestamps_keep_their_nanoseconds(postgresql_loader):
    write_parquet(
        postgresql_loader,
        "FROM (VALUES (TIMESTAMP '2024-01-31 00:00:01', TIMESTAMP '9999-12-31 10:00:00.5'), "
        "(NULL, NULL)) t(a, b)",
        options="WRITE_TIMESTAMP_AS_INT96 true, COMPRESSION uncompressed",
    )
    # DuckDB writes only microseconds.
    path = postgresql_loader.directory / "a.parquet"
    second, longer = ((10**9 + offset).to_bytes(8, "little") for offset in (0, 123))
    path.write_bytes(path.read_bytes().replace(second, longer))
    postgresql_loader.run_load()
    assert set(postgresql_loader.load_rows("a, b")) == {
        ("2024-01-31 00:00:01.000000123", datetime.fromisoformat("9999-12-31 10:00:00.5")),
        (None, None),
    }


def test_parquet_geometry_becomes_wkt(sqlite_loader):
    write_parquet(sqlite_loader, "SELECT 'POINT (1 2)'::GEOMETRY AS a")
    sqlite_loader.run_load()
    assert sqlite_loader.load_values("a") == ["POINT (1 2)"]
