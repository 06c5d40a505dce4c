import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.databases import get_database

POSTGRESQL_STATEMENTS = [
    "SELECT 'a;b', 'it''s :p', E'\\';', \"we;ird\" FROM t",
    "SELECT 1 /* ; /* nested ; */ :p */ + 2",
    "SELECT x::p, a[1:p], a[i:p] -- ; :p\nFROM t WHERE y LIKE '%b%'",
    "DO $body$ BEGIN PERFORM $$;:p$$; COMMIT; END $body$",
    "CREATE FUNCTION f() RETURNS int BEGIN ATOMIC SELECT CASE WHEN true THEN 1 END; SELECT 2; END",
    "CREATE RULE r AS ON INSERT TO t DO (DELETE FROM a; DELETE FROM b)",
    "SELECT price$1, '\\' FROM t",
    "ROLLBACK TO SAVEPOINT s",
]
SQLITE_STATEMENTS = [
    "SELECT [a;b], `c;d`, ':p' FROM t",
    "SELECT 1 /* /* ; */ + 2",
    "CREATE TRIGGER g AFTER INSERT ON t BEGIN DELETE FROM a; DELETE FROM b; END",
]
SEPARATORS = [";", ";\n", " ;; ", "; -- it's a comment;\n", ";/* ' */"]


@pytest.mark.parametrize(
    ("dialect", "choices"), [("postgresql", POSTGRESQL_STATEMENTS), ("sqlite", SQLITE_STATEMENTS)]
)
@given(data=st.data())
def test_splitting_preserves_each_statements_text(dialect, choices, data):
    expected_texts = data.draw(st.lists(st.sampled_from(choices), max_size=6))
    script = "".join(text + data.draw(st.sampled_from(SEPARATORS)) for text in expected_texts)
    database = get_database(dialect)

    statements = database.split_script(script)

    assert [statement.text.rstrip() for statement in statements] == expected_texts
    assert not any(statement.placeholders for statement in statements)
    assert not any(map(database.is_transaction_control, statements))


def test_only_known_names_become_markers():
    (statement,) = get_database("postgresql").split_script(
        "SELECT :a::int, ':a', (:b), :unknown, :a"
    )

    text, names = statement.convert_placeholders_to_markers({"a", "b"}, "${}".format)

    assert text == "SELECT $1::int, ':a', ($2), :unknown, $3"
    assert names == ["a", "b", "a"]


def test_each_statement_has_its_starting_line():
    statements = get_database("sqlite").split_script("-- title\nSELECT 1;\n\nSELECT\n2; SELECT 3")

    assert [statement.line for statement in statements] == [2, 4, 5]
