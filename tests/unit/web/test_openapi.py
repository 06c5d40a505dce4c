"""The OpenAPI document has a schema for every JSON response."""

import pytest

from orchestrator.web.server import create_app


@pytest.fixture(scope="module")
def openapi():
    return create_app(app_state=None).openapi()


def test_every_json_response_refers_to_a_response_type(openapi):
    schemas = [
        response["content"]["application/json"]["schema"]
        for path, operations in openapi["paths"].items()
        if path != "/metrics"
        for operation in operations.values()
        for response in operation["responses"].values()
    ]

    assert len(schemas) > 50
    assert [s for s in schemas if not s.get("items", s).get("$ref", "").endswith("Response")] == []


def test_the_blocker_schema_is_recursive(openapi):
    properties = openapi["components"]["schemas"]["BlockerResponse"]["properties"]

    assert properties["blocked_by"]["items"]["$ref"].endswith("/BlockerResponse")
