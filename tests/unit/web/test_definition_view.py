"""The settings that the process page shows for a definition."""

import pytest

from orchestrator.model.kinds import CopyOptions, LoadOptions, PluginOptions, ProcedureOptions
from orchestrator.model.process import (
    DataCheck,
    Definition,
    OutputTable,
    Parameter,
    RetryOverrides,
    WriteMode,
)
from orchestrator.web.definition_view import describe_definition


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, {}),
        ({"timeout_seconds": 60.0}, {"Timeout seconds": ["60"]}),
        ({"retry": RetryOverrides()}, {"Retry": ["the defaults"]}),
        ({"retry": RetryOverrides(attempts=0)}, {"Retry": ["attempts = 0"]}),
        ({"options": ProcedureOptions(try_catch=False)}, {"Try catch": ["false"]}),
        ({"checks": (DataCheck("c", "SELECT 1"),)}, {"Checks": ["name = c, query = SELECT 1"]}),
        ({"parameters": (Parameter("a", source="b"),)}, {"Parameters": ["a from b"]}),
        (
            {"options": PluginOptions(frozendict(region="eu", password="hidden"))},
            {"Options": ["region = eu", "password = ***"]},
        ),
    ],
)
def test_only_fields_that_differ_from_their_defaults_are_shown(fields, expected):
    assert describe_definition(Definition("p", "Procedure", **fields), str) == expected


def test_a_copy_shows_its_source_and_how_its_table_is_written():
    table = OutputTable("wh", "raw.t", WriteMode.MERGE, ("a", "b"), has_metadata_columns=False)
    definition = Definition("p", "Copy", options=CopyOptions("dbo.t", "at"), output_table=table)

    assert describe_definition(definition, str) == {
        "Table": ["dbo.t"],
        "Cursor": ["at"],
        "Output table": [
            "raw.t on wh",
            "mode = merge",
            "key = a, b",
            "has_metadata_columns = false",
        ],
    }


def test_a_load_shows_its_file_pattern_and_its_default_mode():
    definition = Definition(
        "p", "Load", options=LoadOptions("in/*.csv"), output_table=OutputTable("wh", "t")
    )

    assert describe_definition(definition, str) == {
        "File": ["in/*.csv"],
        "Output table": ["t on wh", "mode = append"],
    }
