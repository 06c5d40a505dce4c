"""The reasons why a process runs even if its inputs are unchanged."""

import pytest

from orchestrator.changes.resources import describe_hazard
from orchestrator.model.process import CodeSummary, InferredResources, OutputTable, WriteMode
from tests.support.graphs import build_definition


@pytest.mark.parametrize(
    ("output_name", "read_name", "expected_hazard"),
    [
        ("dw.orders", "stg.orders", None),
        ("dw.orders", "[DW].Orders", "it reads its own output table"),
        ("dw.orders", "sales.dw.orders", "it reads its own output table"),
        ("orders", "stg.orders", "it reads its own output table"),
    ],
)
def test_a_table_of_the_same_name_in_another_schema_is_not_the_output_table(
    output_name, read_name, expected_hazard
):
    definition = build_definition(
        "load",
        kind="Sql",
        connection="db",
        output_table=OutputTable("db", output_name, WriteMode.REPLACE),
        inferred=InferredResources(reads=(read_name,), code=CodeSummary("hash")),
    )

    assert describe_hazard(definition) == expected_hazard
