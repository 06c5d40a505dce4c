"""A short, seeded run of the statement splitter fuzzer in benchmarks/inference."""

from itertools import islice

import pytest

from benchmarks.inference.splitter_fuzz import DIALECTS, iterate_results

SCRIPT_COUNT = 400


@pytest.mark.parametrize("dialect", DIALECTS)
def test_no_table_is_lost_without_an_unresolved_statement(dialect):
    results = list(islice(iterate_results(dialect), SCRIPT_COUNT))

    assert [(result.errors, result.script.text) for result in results if result.errors] == []
    # An unresolved script cannot fail, so most scripts must be resolved.
    assert sum(result.is_resolved for result in results) >= 0.95 * SCRIPT_COUNT
