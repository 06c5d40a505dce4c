"""Tests the purpose and the lock id that are derived from an `ExecutionSpec`."""

import pytest

from orchestrator.model.execution import (
    ExecutionPurpose,
    ExecutionSpec,
    InDoubtExecution,
    PollState,
)
from orchestrator.model.process import Definition, WaitCondition
from orchestrator.model.recovery_token import RecoveryToken
from orchestrator.model.targets import Target

TARGET = Target("east", "sales")
FILE_WAIT = {"waits": (WaitCondition(file="ready.csv"),)}
QUERY_WAIT = {"waits": (WaitCondition(query="SELECT 1"),)}
FAN_OUT = {"target_group": "regions"}
IN_DOUBT = InDoubtExecution(1, RecoveryToken("742"), {}, None)


def build_spec(definition_fields, in_doubt_execution=None, **spec_fields):
    definition = Definition("Load", "Sql", **definition_fields)
    return ExecutionSpec(definition, None, 1, in_doubt_execution, **spec_fields)


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        (build_spec({}), "RUN"),
        (build_spec(FILE_WAIT), "POLL"),
        (build_spec(FILE_WAIT, poll_state=PollState(0, "a file", {})), "POLL"),
        (build_spec(FILE_WAIT, poll_state=PollState(0, "", {})), "RUN"),
        (build_spec(FILE_WAIT, IN_DOUBT), "RECOVER"),
        (build_spec(FAN_OUT), "LIST_TARGETS"),
        (build_spec(FAN_OUT, target=TARGET), "RUN"),
        (build_spec(FAN_OUT | FILE_WAIT), "POLL"),
        (build_spec(FAN_OUT | FILE_WAIT, target=TARGET), "RUN"),
        (build_spec(FAN_OUT | QUERY_WAIT), "LIST_TARGETS"),
        (build_spec(FAN_OUT | QUERY_WAIT, target=TARGET), "POLL"),
    ],
)
def test_the_execution_purpose_is_derived_from_the_spec(spec, expected):
    assert spec.purpose is ExecutionPurpose[expected]


@pytest.mark.parametrize(
    ("target", "expected"), [(None, 2497614935930572842), (TARGET, 9220471417315496320)]
)
def test_a_lock_id_equals_that_of_the_first_release(target, expected):
    assert build_spec({}, target=target).get_lock_id("installation") == expected
