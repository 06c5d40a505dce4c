"""CSV files in the forms in which people save them."""

import bz2
import gzip
import lzma
from compression import zstd
from decimal import Decimal

import pytest

CLEAN = 'id,name,amount,day,zip\n1,Zoë,1234.5,2024-03-31,01234\n2,"Doe, J",-2.25,2024-01-02,99999\n'
GERMAN = "id;name;amount;day;zip\n1;Zoë;1.234,5;31.03.2024;01234\n2;Doe, J;-2,25;02.01.2024;99999\n"
EXPECTED_ROWS = [
    (1, "Zoë", Decimal("1234.5"), "2024-03-31", "01234"),
    (2, "Doe, J", Decimal("-2.25"), "2024-01-02", "99999"),
]
HEADER, *LINES = CLEAN.splitlines(keepends=True)


def replace_dates(first, second):
    return CLEAN.replace("2024-03-31", first).replace("2024-01-02", second)


def load_sample_rows(loader):
    rows = loader.load_rows("id, name, amount, day, zip")
    return [(i, name, Decimal(str(amount)), str(day), code) for i, name, amount, day, code in rows]


VARIANTS = {
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "mixed line endings": CLEAN.replace("\n", "\r\n", 1),
    "utf-16": CLEAN.encode("utf-16"),
    "tabs": GERMAN.replace(";", "\t"),
    "delimiter declaration": "sep=;\n" + GERMAN,
    "title": "Sales, March\n\n" + CLEAN,
    "padded title": "Sales;;;;\nExported;2024-04-01;;;\n" + GERMAN,
    "blank rows": HEADER + LINES[0] + "\n   \n,,,,\n" + LINES[1] + ",,\n",
    "header case": HEADER.upper().replace(",", " ,") + "".join(LINES),
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "space after delimiter": GERMAN.replace(";", "; "),
    "month first": replace_dates("3/31/2024", "1/2/2024"),
    "month names": replace_dates("31-Mar-2024", '"January 2, 2024"'),
    "year first": replace_dates("2024/03/31", "2024/1/2"),
    "grouped digits": CLEAN.replace("1234.5", '"1,234.5"').replace("-2.25", "(2.25)"),
    "spaced digits": GERMAN.replace("1.234", "1\u00a0234").replace("-2,25", "2,25-"),
    "exponent": CLEAN.replace("1234.5", "1.2345E+03").replace("-2.25", " \u22122.25 "),
}


@pytest.mark.parametrize("contents", [CLEAN, "\ufeffUmsatz\n" + GERMAN], ids=["clean", "german"])
def test_each_database_stores_the_same_values(loader, contents):
    loader.write_file("a.csv", contents)
    loader.run_load()
    assert load_sample_rows(loader) == EXPECTED_ROWS
    assert loader.load_values("sprockit_file") == ["in/a.csv"] * 2
    assert loader.read_count == 2


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_variant_gives_the_rows_of_the_clean_file(postgresql_loader, variant):
    postgresql_loader.write_file("a.csv", VARIANTS[variant])
    postgresql_loader.run_load()
    assert load_sample_rows(postgresql_loader) == EXPECTED_ROWS


@pytest.mark.parametrize(
    ("contents", "expected_text", "attributes"),
    [
        (CLEAN.encode("cp1252"), "line 2: The byte 0xeb", {"encoding": "cp1252"}),
        (replace_dates("31/03/24", "02/01/24"), "'31/03/24'", {"dateFormat": "%d/%m/%y"}),
        ("".join(LINES), "line 1: The value '1'", {"columns": HEADER}),
        (CLEAN + "Total,,1232.25,,\n", "line 4: The last row", {"footerRows": "1"}),
        (CLEAN + "(2 rows affected)\n", "line 4, column 'name'", {"footerRows": "1"}),
    ],
)
def test_an_error_names_the_attribute_that_resolves_it(
    sqlite_loader, contents, expected_text, attributes
):
    sqlite_loader.write_file("a.csv", contents)
    error = sqlite_loader.try_load()
    assert expected_text in error
    assert next(iter(attributes)) in error

    sqlite_loader.run_load(**attributes)
    assert load_sample_rows(sqlite_loader) == EXPECTED_ROWS


@pytest.mark.parametrize(
    ("contents", "expected_text", "attributes", "expected_values"),
    [
        (
            "k,v\na,01/01/2024\nb,01/02/2024\n",
            "in/a.csv, line 3, column 'v': The value '01/02/2024' is ambiguous",
            {"dateFormat": "%d/%m/%Y"},
            ["2024-01-01", "2024-02-01"],
        ),
        ("k;v\na;1.234\n", "line 2, column 'v': The value '1.234'", {"decimal": ","}, [1234]),
        ("k;v\na;1,234\n", "line 2, column 'v': The value '1,234'", {"decimal": ","}, [1.234]),
        ('k,v\n"1,2",1.250\n', "The value '1.250' is ambiguous", {"decimal": "."}, [1.25]),
        ('k,v\n"1,2","1,250"\n', "The value '1,250' is ambiguous", {"decimal": "."}, [1250]),
        ("k;v\n1.2;1,250\n", "The value '1,250' is ambiguous", {"decimal": ","}, [1.25]),
        ("v,w\n1,a\nExported by Bob,\n", "line 3: The last row", {"footerRows": "1"}, [1]),
        ("v,w\na,1\n\nExported by Bob,\n", "line 4: The last row", {"footerRows": "1"}, ["a"]),
        ("v,w\na,1\n,\nBy Bob,\nMonday,\n", "line 5: The last row", {"footerRows": "2"}, ["a"]),
        ("k;v\na;1,5\nb;2.5\n", "'1,5' and '2.5'", {"columnTypes": "v text"}, ["1,5", "2.5"]),
        ("k,j;v\na,b;c\n", "may be ',' or ';'", {"delimiter": ";"}, ["c"]),
        ("v\nDoe, J\nRoe, K\n", "either may be", {"delimiter": ";"}, ["Doe, J", "Roe, K"]),
        ("v,2024\na,1\n", "The value '2024'", {"headerLine": "1"}, ["a"]),
        ("v,w\nkg,m\n1,2\n3,4\n", "line 2: The value 'kg'", {"dataLine": "3"}, [1, 3]),
        ("Report,Q1\n\nk,v\na,1\n", "line 3: The value 'v'", {"headerLine": "3"}, [1]),
        ("Report\n\nv\n1\n2\n", "line 3: The value 'v'", {"headerLine": "3"}, [1, 2]),
        ("Sales,Q1\n\nk,j,v\na,b,1\n", "either may be", {"headerLine": "3"}, [1]),
    ],
)
def test_an_ambiguous_file_loads_only_with_an_attribute(
    sqlite_loader, contents, expected_text, attributes, expected_values
):
    sqlite_loader.write_file("a.csv", contents)
    error = sqlite_loader.try_load()
    assert expected_text in error
    assert next(iter(attributes)) in error

    sqlite_loader.run_load(**attributes)
    assert sqlite_loader.load_values("v") == expected_values


@pytest.mark.parametrize(
    "contents",
    [
        "name,qty\nbob,n/a,x\nal,2,y\ncy,3,z\n",
        "sku,name,qty,\nA1,bob,3,\nA2,al,,note\nA3,cy,6,\n",
        "sku,name,,,\nA1,bob,,,\nA2,al,,,note\nA3,5,,,\n",
        "name,city\n\nbob,Paris,France\nal,Rome,Italy\n",
        "name\nSmith, John\nDoe, Jane\nRoe, Ann\nLouis, 14\n",
    ],
)
def test_a_row_with_an_extra_field_is_not_taken_for_the_header(sqlite_loader, contents):
    sqlite_loader.write_file("a.csv", contents)
    assert "and line 1 has" in sqlite_loader.try_load()


def test_a_first_row_of_null_markers_is_data(sqlite_loader):
    sqlite_loader.write_file("a.csv", "a,b\nn/a,n/a\n1,2\n3,4\n")
    sqlite_loader.run_load(null="n/a")
    assert sqlite_loader.load_values("a") == [1, 3, None]


def test_another_column_resolves_an_ambiguity(sqlite_loader):
    sqlite_loader.write_file("a.csv", "a;b;c;d\n1.234;0.5;01/02/2024;13/02/2024 1:05 PM\n")
    sqlite_loader.run_load()
    assert sqlite_loader.load_rows("a, c, d") == [(1.234, "2024-02-01", "2024-02-13 13:05:00")]


@pytest.mark.parametrize(
    ("row", "expected_text"),
    [
        ("3,x", "line 5, column 'amount': The row ends after 2 of 5 fields"),
        ("3,x,1,2024-01-01,1,y", "line 5, column 6: The row has 6 fields"),
        ('3,"x,1,2024-01-01,1', "line 5: The row is not valid CSV"),
        ("3,x,1,2024-02-30,1", "line 5, column 'day': The value '2024-02-30' is not a valid date"),
        (HEADER, "line 5: The line repeats the header"),
    ],
)
def test_an_invalid_row_is_located(sqlite_loader, row, expected_text):
    sqlite_loader.write_file("a.csv", CLEAN.replace("Doe, J", "Doe\nJ") + row)
    assert f"in/a.csv, {expected_text}" in sqlite_loader.try_load()


@pytest.mark.parametrize(
    ("suffix", "module"), [("gz", gzip), ("zst", zstd), ("bz2", bz2), ("xz", lzma)]
)
def test_a_compressed_file_loads_only_if_it_is_complete(sqlite_loader, suffix, module):
    contents = module.compress(CLEAN.encode())
    sqlite_loader.write_file(f"a.csv.{suffix}", contents[:-5])
    assert "cannot be decompressed" in sqlite_loader.try_load()

    sqlite_loader.write_file(f"a.csv.{suffix}", contents)
    sqlite_loader.run_load()
    assert load_sample_rows(sqlite_loader) == EXPECTED_ROWS


@pytest.mark.parametrize(("encoding", "expected"), [("cp1252", "0x81"), ("utf-16", "0x610a")])
def test_a_wrong_encoding_is_reported_with_the_invalid_bytes(sqlite_loader, encoding, expected):
    sqlite_loader.write_file("a.csv", b"a\n\x81\n")
    error = sqlite_loader.try_load(encoding=encoding)
    assert f"not valid {encoding} at the bytes {expected}" in error


def test_special_characters_in_names_and_values_stay_text(loader):
    values = ["\\.", "'); DROP TABLE loaded; --", ' a ""b""\r\nc ', "\\N", "a\tb\\t\\"]
    loader.write_file("it's [1]*.csv", "v\n" + "".join(f'"{value}"\n' for value in values))
    loader.run_load(has_metadata_columns=False, delimiter=",")
    assert set(loader.load_values("v")) == {value.replace('""', '"') for value in values}


def test_escape_characters_in_a_file_name_are_stored_unchanged(postgresql_loader):
    postgresql_loader.write_file("a\\N\t.csv", "v\n1\n")
    postgresql_loader.run_load()
    assert postgresql_loader.load_values("sprockit_file") == ["in/a\\N\t.csv"]


def test_a_file_of_several_read_buffers_loads_completely(postgresql_loader):
    value = "a,b\n" * 1000
    rows = (f'{number},"{value}"\n' for number in range(5000))
    postgresql_loader.write_file("a.csv", "k,v\n" + "".join(rows))
    postgresql_loader.run_load()
    rows = postgresql_loader.load_rows("count(DISTINCT k), min(v), max(v)")
    assert rows == [(5000, value, value)]


def test_a_row_above_the_size_limit_is_located(sqlite_loader):
    sqlite_loader.write_file("a.csv", "k,v\n" + "1,a\n" * 300 + f"2,{'a' * 2_000_001}\n")
    assert "in/a.csv, line 302: The row is longer than 2,000,000 bytes" in sqlite_loader.try_load()


def test_a_space_after_a_carriage_return_is_kept(sqlite_loader):
    sqlite_loader.write_file("a.csv", 'Title\n\na,b\r"x","y"\r z,y\r')
    sqlite_loader.run_load()
    assert sqlite_loader.load_values("a") == [" z", "x"]


def test_an_empty_file_is_an_error(sqlite_loader):
    sqlite_loader.write_file("a.csv", "")
    assert "in/a.csv: The file has no header" in sqlite_loader.try_load()


@pytest.mark.parametrize(
    "contents",
    [
        "v,w\nAl,1\nBob,\n",
        "v,w\n1,a\n\n2,\n",
        "v,w\n\nAl,x\n\nBob,\n",
        "v,w\n\nAl,\nBob,\n",
        'v,w\nAl,x\n"B\n\nob",\n',
        "v,w\n1,a\n.5,\n",
        "v,w\n31-Jan-2024,a\n1-Feb-2024,\n",
        "v,w\n1,a\n1.2E+03,\n",
        "v,w\n1,a\n2,b\u2028\u2028c\n",
    ],
)
def test_a_sparse_last_row_is_not_a_footer(sqlite_loader, contents):
    sqlite_loader.write_file("a.csv", contents)
    sqlite_loader.run_load()
    assert sqlite_loader.read_count == 2


@pytest.mark.parametrize("value", ["n/a", "31 Foo 24", "20240131"])
@pytest.mark.parametrize("is_separate_file", [False, True])
def test_a_column_that_partly_matches_the_date_format_fails(sqlite_loader, value, is_separate_file):
    sqlite_loader.write_file("a.csv", "v\n1 Jul 24\n" + ("" if is_separate_file else value))
    if is_separate_file:
        sqlite_loader.write_file("b.csv", f"v\n{value}\n")
    error = sqlite_loader.try_load(dateFormat="%d %b %y")
    assert f"'{value}' is not a valid date. It does not match dateFormat=" in error
    sqlite_loader.run_load(dateFormat="%d %b %y", columnTypes="v text")


@pytest.mark.parametrize("date_format", ["%d-%b-%y", "%d-%B-%y"])
def test_a_date_format_accepts_short_and_full_month_names(sqlite_loader, date_format):
    sqlite_loader.write_file("a.csv", "v,w\n1-Jul-24,a\n2-June-24,2024-01-01\n")
    sqlite_loader.run_load(dateFormat=date_format)
    assert sqlite_loader.load_values("v") == ["2024-06-02", "2024-07-01"]


def test_each_file_must_show_its_decimal_separator(sqlite_loader):
    sqlite_loader.write_file("a.csv", "k;v\na;1,5\n")
    sqlite_loader.run_load()
    sqlite_loader.write_file("b.csv", "k;v\nb;1,250\n")
    assert 'Set decimal="." or decimal=","' in sqlite_loader.try_load()


@pytest.mark.parametrize("value", ["31-Jan-2024", '"January 31, 2024"', "1/31/2024 1:05 PM"])
def test_a_footer_below_dates_with_letters_is_an_error(sqlite_loader, value):
    sqlite_loader.write_file("a.csv", f"v,w\n{value},a\nExported by Bob,\n")
    assert "line 3: The last row has only the text" in sqlite_loader.try_load()


@pytest.mark.parametrize("rows", ["1,a\n2,b\n", "Al,a\nBob,b\n\n"], ids=["numbers", "blank line"])
def test_a_footer_with_a_month_name_is_an_error(sqlite_loader, rows):
    sqlite_loader.write_file("a.csv", f"v,w\n{rows}March 2024,\n")
    assert "has only the text 'March 2024'" in sqlite_loader.try_load()


def test_a_file_of_text_fails_beside_a_file_that_matches_an_iso_date_format(sqlite_loader):
    sqlite_loader.write_file("a.csv", "v\n2024-01-31\n")
    sqlite_loader.write_file("b.csv", "v\nn/a\n")
    assert "'n/a' is not a valid date" in sqlite_loader.try_load(dateFormat="%Y-%m-%d")


def test_the_word_epoch_does_not_match_a_date_format(sqlite_loader):
    sqlite_loader.write_file("a.csv", "v,w\nEpoch,epoch\nFord,epoch\n")
    sqlite_loader.run_load(dateFormat="%d/%m/%Y")
    assert sqlite_loader.load_rows("v, w") == [("Epoch", "epoch"), ("Ford", "epoch")]
