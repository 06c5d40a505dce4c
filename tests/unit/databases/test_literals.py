"""Values are removed from statements and error messages, and names are kept."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.databases.literals import remove_error_values, remove_literals
from orchestrator.databases.postgresql.syntax import SYNTAX as POSTGRESQL
from orchestrator.databases.sqlserver.syntax import SYNTAX as SQL_SERVER

QUOTINGS = (
    (POSTGRESQL, lambda text: "'" + text.replace("'", "''") + "'"),
    (POSTGRESQL, lambda text: "E'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"),
    (POSTGRESQL, lambda text: f"$tag${text}$tag$"),
    (SQL_SERVER, lambda text: "N'" + text.replace("'", "''") + "'"),
    (SQL_SERVER, lambda text: f"/*{text}*/"),
)


@given(st.text("z'\"\\$- \n", max_size=10), st.sampled_from(QUOTINGS))
def test_no_part_of_a_literal_remains_wherever_the_statement_is_truncated(value, quoting):
    syntax, quote_text = quoting
    statement = f"SELECT {quote_text(value + 'z')}, {quote_text(value)} FROM t"

    for length in range(len(statement) + 1):
        assert "z" not in remove_literals(statement[:length], syntax)


def test_names_and_layout_are_kept():
    statement = "UPDATE [t 1] SET c2 = 0x1F, \"d\" = N'x' -- note\nWHERE id IN (12,\n  @p1)"

    assert remove_literals(statement, SQL_SERVER) == (
        'UPDATE [t 1] SET c2 = ?, "d" = N? WHERE id IN (?,\n  @p1)'
    )


@pytest.mark.parametrize(
    ("template", "value"),
    [
        (
            "Cannot insert duplicate key in object 'dbo.t'. The duplicate key value is {}",
            "(a), b).",
        ),
        ("would be truncated in table 'dw.dbo.t', column 'c'. Truncated value: {}", "'O'Neil'."),
        ("Conversion failed when converting the varchar value {} to data type int.", "'O'Neil'"),
        ("The conversion of the varchar value {} overflowed an int column.", "'99999999999'"),
        ("Arithmetic overflow error for data type tinyint, value = {}.", "1234"),
        ("invalid input syntax for type integer: {}", '"ann "a" lee".'),
        ("date/time field value out of range: {}", '"1980-13-01".'),
        ("value {} is out of range for type integer.", '"99999999999"'),
        ("The command exited with code 1: DETAIL:  {}", "Key (email)=(ann) already exists."),
        ("Duplicate entry {} for key 't.email'", "'ann'"),
        ("ValueError: invalid literal for int() with base 10: {}", "'ann'"),
        ("Column 'c' keeps 2 decimals, and would round {}. Widen it.", "1.234"),
    ],
)
def test_a_value_is_removed_from_an_error(template, value):
    assert remove_error_values(template.format(value)) == template.format("?")


@pytest.mark.parametrize(
    "message",
    [
        'duplicate key value violates unique constraint "t_pkey".',
        'null value in column "c" of relation "t" violates not-null constraint.',
        "Invalid object name 'dbo.t'.",
        "FileNotFoundError: [Errno 2] No such file or directory: 'orders.csv'",
    ],
)
def test_an_error_without_a_value_is_unchanged(message):
    assert remove_error_values(message) == message
