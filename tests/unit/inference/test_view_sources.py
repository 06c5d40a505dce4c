"""Tests that cached view sources respect the search path in effect at each read."""

from tests.support.table_access import analyze_with_definitions


def test_a_function_beneath_a_view_follows_the_search_path_of_each_read():
    access = analyze_with_definitions(
        "SELECT * FROM v1; SET search_path = b, public; SELECT * FROM v1",
        "postgres",
        "CREATE TABLE public.t (n int)",
        "CREATE TABLE b.t (n int)",
        "CREATE FUNCTION f() RETURNS int LANGUAGE sql AS $$ SELECT n FROM t $$",
        "CREATE VIEW v0 AS SELECT f() AS n",
        "CREATE VIEW v1 AS SELECT n FROM v0",
    )

    assert {"b.t", "public.t"} <= set(access.reads)
