"""The access of `\\copy` and COPY ... FROM STDIN."""

from tests.support.table_access import analyze_with_definitions, format_access


def test_the_rows_of_a_copy_are_not_sql():
    script = "COPY a FROM stdin;\nDELETE FROM x; it's\t\\N\n\\.\nINSERT INTO b TABLE c"

    access = analyze_with_definitions(script, "postgres")

    assert (format_access(access), access.unresolved_statements) == ({">a", ">b", "c"}, ())


def test_a_copy_from_a_file_writes_its_table_and_reads_the_file():
    access = analyze_with_definitions("\\copy a FROM in/a.csv CSV\nDELETE FROM b", "postgres")

    assert (format_access(access), access.file_reads) == ({">a", ">b"}, ("in/a.csv",))


def test_a_copy_to_a_file_reads_its_tables_and_is_unresolved():
    access = analyze_with_definitions("\n\\copy (TABLE a) TO o", "postgres")

    (statement,) = access.unresolved_statements
    assert (format_access(access), statement.line) == ({"a"}, 2)
    assert statement.reason == "writes the file o"


def test_a_copy_to_a_path_with_a_directory_writes_that_file():
    access = analyze_with_definitions("\\copy a TO out/a.csv", "postgres")

    assert (format_access(access), access.unresolved_statements) == ({"a", ">out/a.csv"}, ())
