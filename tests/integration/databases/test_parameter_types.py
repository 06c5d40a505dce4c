"""A parameter or a watermark in SQL compares, sorts and parses as its type does."""

import pytest

from tests.support.case_batch import build_case_load_process, open_case_project, run_cases
from tests.support.process_xml import build_parameters, build_process, build_sql

SETTINGS = """
[parameters]
ceiling = 100
nine = 9
year = 2026
rate = 0.175
flag = true
zone = "west"
zip = "01234"
code = "1234"
price = "10.50"
quoted_flag = "true"
day = 2026-03-31
noon = 2026-03-31T14:00:00+02:00
"""
SQLITE_TABLE = """
    CREATE TABLE t (label TEXT, word TEXT, untyped, at TEXT);
    INSERT INTO t VALUES ('01234', 'true', 505, '2026-03-31 12:30:00')
"""
#: Each is true.
CONDITIONS = {
    "sqlite": [
        "untyped + 0 > :ceiling",
        "t.untyped > :ceiling",
        ":nine < :ceiling",
        "untyped BETWEEN :nine AND :year",
        "untyped - 405 IN (:nine, :ceiling)",
        "max(untyped, :ceiling) = 505",
        "untyped > :price AND untyped > :code - 1000 AND untyped * 3 > :code",
        "typeof(:ceiling) || typeof(:rate) = 'integerreal'",
        ":flag AND :flag = 1 AND :quoted_flag",
        "CASE :ceiling WHEN 100 THEN 1 END",
        "at > :noon AND at < :batch_start",
        "label = :zip AND label <> :code AND typeof(:zip) || typeof(:code) = 'texttext'",
        "strftime('%Y', at) = :year AND strftime('%Y', at) IN (:year)",
        "word = :flag AND :flag = 'true' AND :flag || '' = 'true'",
        "CAST(:price AS TEXT) = '10.50'",
        "json_object(:year, 1) ->> :year = 1",
    ],
    "postgresql": [
        "'west' = :zone OR :zone IS NULL",
        "(SELECT count(*) FROM (VALUES (9)) v(n) WHERE :nine IS NULL OR n = :nine GROUP BY n) = 1",
        "concat('sales_', :zone, :zip, :price) = 'sales_west0123410.50'",
        """jsonb_build_object('a', :zone, 'b', :nine, 'c', :flag, 'd', :code)
            = '{"a": "west", "b": 9, "c": true, "d": "1234"}'""",
        """to_jsonb(:zone) = '"west"'""",
        "date_trunc('month', :day) = '2026-03-01'",
        "to_char(:day, 'YYYYMMDD') = '20260331'",
        ":day - 1 = date '2026-03-30'",
        ":day + interval '1 day' = date '2026-04-01'",
        "date '2026-03-31' - :nine = date '2026-03-22'",
        ":nine < :ceiling",
        ":nine * :ceiling = 900",
        "1000 * :rate = 175 AND 1 > :rate",
        "'1234'::text = :code AND '2026'::text = :year",
        """'{"9": 1}'::jsonb - :nine = '{}'""",
    ],
}
CASES = [(dialect, condition) for dialect in CONDITIONS for condition in CONDITIONS[dialect]]


@pytest.fixture(scope="module")
def case_results(tmp_path_factory, postgresql, fork_server):
    with open_case_project(tmp_path_factory, postgresql, fork_server, SETTINGS) as project:
        for statement in SQLITE_TABLE.split(";"):
            project.run_query(statement, project.urls["sqlite"])
        project.run_query("CREATE TABLE t AS SELECT 1", project.urls["postgresql"])
        loads = [
            build_case_load_process(
                f"case{n}", f"SELECT count(*) AS n FROM t WHERE {condition}", db, "sqlite"
            )
            for n, (db, condition) in enumerate(CASES)
        ]
        invalid = build_process(
            "invalid", build_sql("SELECT concat(:zone), nowhere"), connection="postgresql"
        )
        yield project, run_cases(project, *loads, invalid)


@pytest.mark.parametrize("case", CASES, ids=lambda case: " ".join(" ".join(case).split()))
def test_a_condition_on_parameters_is_true(case_results, case):
    (project, errors), name = case_results, f"case{CASES.index(case)}"

    assert errors[name] is None
    assert project.run_query(f"SELECT n FROM {name}", project.urls["sqlite"]) == [(1,)]


def test_an_invalid_statement_reports_its_own_error(case_results):
    assert 'column "nowhere" does not exist' in case_results[1]["invalid"]


def test_a_watermark_selects_the_later_rows_of_an_untyped_sqlite_column(local, create_database):
    local.write_settings(db=(url := create_database("sqlite")))
    script = """
        CREATE TABLE landed (id); INSERT INTO landed VALUES (8), (9), (10), (100);
        CREATE TABLE fresh AS SELECT id FROM landed WHERE id > :SprockitProcessWatermark"""
    local.configure(
        build_process("load", build_sql(script) + build_parameters(SprockitProcessWatermark=9))
    )

    local.run("submit-batch")

    assert local.run_query("SELECT id FROM fresh", url) == [(10,), (100,)]


@pytest.mark.parametrize("dialect", ["sqlserver"])
def test_a_number_is_neither_rounded_nor_compared_as_text(local, create_database, dialect):
    local.write_settings(SETTINGS, db=(url := create_database(dialect)))
    script = """
        DECLARE @price DECIMAL(9, 2) = 0.18;
        SELECT CAST(@price * :rate AS FLOAT) AS product, IIF(@price > :rate, 1, 0) AS is_above,
            IIF(:nine < :ceiling, 1, 0) AS is_ordered, :zip AS zip INTO results"""
    local.configure(build_process("load", build_sql(script), infer="false"))

    local.run("submit-batch")

    assert local.run_query("SELECT * FROM results", url) == [(0.0315, 1, 1, "01234")]


def test_a_comparison_in_a_sqlite_select_list_is_not_an_assignment(local):
    local.write_settings(wh="sqlite:///wh.db")
    script = (
        "CREATE TABLE t AS SELECT 0 AS n, price = :price AS is_equal FROM (SELECT 1.5 AS price)"
    )
    local.configure(build_process("load", build_sql(script)))

    local.run("submit-batch", "--param", "price=1.50")

    assert local.run_query("SELECT is_equal FROM t", f"sqlite:///{local.root}/wh.db") == [(1,)]
