"""Parse time for queries with many joins or CTEs."""

import time

import pytest

from tests.support.table_access import analyze_with_definitions


@pytest.mark.parametrize("dialect", ["tsql", "postgres", "sqlite"])
def test_joins_without_a_condition_do_not_take_exponential_time(dialect):
    joins = " ".join(f"LEFT JOIN t{index}" for index in range(60))

    access = analyze_with_definitions(f"SELECT 1 FROM a {joins} ON 1 = 1", dialect)

    assert (len(access.reads), access.unresolved_statements) == (61, ())


def test_parse_time_is_linear_in_the_cte_count():
    def measure_cpu_seconds(cte_count):
        ctes = "".join(f", c{index + 1} AS (SELECT n FROM c{index})" for index in range(cte_count))
        start = time.process_time()
        access = analyze_with_definitions(f"WITH c0 AS (SELECT n FROM a){ctes} SELECT 1", "tsql")
        assert access.reads == ("dbo.a",)
        return time.process_time() - start

    # The ratio is 16 for linear time, and approaches 256 for quadratic time.
    assert measure_cpu_seconds(4000) < 50 * measure_cpu_seconds(250)
