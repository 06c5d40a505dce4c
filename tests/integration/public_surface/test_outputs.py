"""The JSON documents, metrics and tables of one shared project."""

from collections import defaultdict

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.integration.public_surface.scenario import record_scenario
from tests.integration.public_surface.snapshot import (
    assert_matches_snapshot,
    describe_shape,
    load_snapshot,
)

pytestmark = pytest.mark.xdist_group("public_surface")

# PostgreSQL folds names to lower case.
COLUMNS_QUERY = """
    SELECT table_name || '.' || column_name, data_type
    FROM information_schema.columns WHERE table_schema = 'sprockit'
"""
ROUTINES_QUERY = """
    SELECT proname, pg_get_function_arguments(oid) FROM pg_proc
    WHERE pronamespace = 'sprockit'::regnamespace AND proname ~ '^(usp|tvf)_'
"""


@pytest.fixture(scope="module")
def recording(tmp_path_factory, fork_server, postgresql, redis_server):
    root = tmp_path_factory.mktemp("public_surface")
    return record_scenario(root, fork_server, postgresql, redis_server)


def describe_shapes(documents_by_name):
    return {name: describe_shape(documents) for name, documents in documents_by_name.items()}


def describe_schema(schema, components):
    """Return `schema` with each `$ref` resolved from `components`.

    The keys `title` and `description` are removed.
    """
    if isinstance(schema, list):
        return [describe_schema(element, components) for element in schema]
    if not isinstance(schema, dict):
        return schema
    if reference := schema.get("$ref"):
        return describe_schema(components[reference.rpartition("/")[2]], components)
    return {
        key: describe_schema(value, components)
        for key, value in schema.items()
        if key not in ("title", "description")
    }


def test_json_output_of_commands_is_unchanged(recording):
    assert_matches_snapshot("command_output", describe_shapes(recording.command_outputs))


def test_every_command_with_json_output_is_recorded(recording):
    expected = {
        name.removeprefix("orchestrator ")
        for name, command in load_snapshot("commands").items()
        if "--json" in command["options"]
    }
    assert {name.partition(" --")[0] for name in recording.command_outputs} == expected


def test_api_responses_are_unchanged(recording):
    assert_matches_snapshot("api_responses", describe_shapes(recording.api_responses))


def test_every_api_operation_is_recorded(recording):
    recorded = {name.rpartition(" ")[0] for name in recording.api_responses}
    assert recorded == set(load_snapshot("openapi")) - {"GET /metrics"}


def test_alert_webhook_payload_is_unchanged(recording):
    assert_matches_snapshot("alert_webhook", describe_shape(recording.webhook_payloads))


def test_openapi_operations_are_unchanged(recording):
    components = recording.openapi["components"]["schemas"]
    operations = {
        f"{method.upper()} {path}": {
            key: describe_schema(operation[key], components)
            for key in ("operationId", "parameters", "requestBody", "security")
            if key in operation
        }
        for path, operations_by_method in recording.openapi["paths"].items()
        for method, operation in operations_by_method.items()
    }
    assert_matches_snapshot("openapi", operations)


def test_metrics_are_unchanged(recording):
    metrics = {
        family.name: {"type": family.type, "labels": sorted(family.samples[0].labels)}
        for family in text_string_to_metric_families(recording.metrics)
    }
    assert_matches_snapshot("metrics", metrics)


def test_documented_columns_are_unchanged(recording):
    types_by_column = dict(recording.project.run_query(COLUMNS_QUERY))
    tables = defaultdict(dict)
    for table, columns in load_snapshot("columns").items():
        for column in columns:
            tables[table][column] = types_by_column[f"{table}.{column}".lower()]
    assert_matches_snapshot("columns", tables)


def test_routine_parameters_are_unchanged(recording):
    assert_matches_snapshot("routines", dict(recording.project.run_query(ROUTINES_QUERY)))
