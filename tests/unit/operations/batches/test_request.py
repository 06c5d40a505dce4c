"""Parameter overrides, and the signature by which a stored backfill is found."""

import hashlib

import pytest

from orchestrator.model.errors import InvalidInputError
from orchestrator.operations.batches.backfill import compute_backfill_signature
from orchestrator.operations.batches.request import BatchRequest, ParameterOverride, parse_overrides


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("region=eu", ParameterOverride("region", "eu")),
        ("region=", ParameterOverride("region", "")),
        ("filter=a=b:c", ParameterOverride("filter", "a=b:c")),
        ("load:region=eu", ParameterOverride("region", "eu", "load")),
        ("job:load:region=eu", ParameterOverride("region", "eu", "job:load")),
    ],
)
def test_an_override_is_parsed(text, expected):
    assert parse_overrides([text]) == [expected]


def test_an_override_without_a_value_is_rejected():
    with pytest.raises(InvalidInputError, match="--param region as NAME=VALUE"):
        parse_overrides(["region"])


def test_a_backfill_signature_is_the_digest_of_the_sorted_option_texts():
    """Check that `compute_backfill_signature` keeps the format of stored signatures.

    After a format change, a resumed backfill would repeat the dates that are Done.
    """
    overrides = parse_overrides(["load:b=x=y", "a=1", ":c=3"])
    request = BatchRequest(selection=["load", "+extract"], overrides=overrides)
    stored_text = b'[[":c=3", "a=1", "load:b=x=y"], ["+extract", "load"]]'

    assert compute_backfill_signature(request) == hashlib.sha256(stored_text).hexdigest()
