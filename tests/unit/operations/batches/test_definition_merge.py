"""A restart's merge of current definitions into the jobs of a batch."""

import pytest

from orchestrator.model.errors import InvalidInputError
from orchestrator.model.execution import InDoubtExecution
from orchestrator.model.job import BatchJob, JobState
from orchestrator.model.process import Definition
from orchestrator.model.recovery_token import RecoveryToken
from orchestrator.model.status import ProcessStatus
from orchestrator.operations.batches.definition_merge import _transfer_state

STORED = Definition("load", "Sql", "INSERT INTO t VALUES (1)", connection="warehouse")


def transfer_in_doubt_state(definition):
    in_doubt = InDoubtExecution(1, RecoveryToken("742"), {}, None)
    state = JobState(ProcessStatus.ERRORED, in_doubt_execution=in_doubt)
    stored_job = BatchJob(1, 1, STORED, 1, None, None, state)
    return _transfer_state(stored_job, BatchJob(1, 2, definition, 1, None, None, JobState()))


@pytest.mark.parametrize("change", [{"kind": "Command"}, {"connection": "other"}])
def test_an_in_doubt_commit_must_stay_queryable(change):
    with pytest.raises(InvalidInputError, match="The commit outcome of 'load' is unknown"):
        transfer_in_doubt_state(STORED._replace(**change))


def test_an_in_doubt_process_may_change_its_script():
    job = transfer_in_doubt_state(STORED._replace(body="INSERT INTO t VALUES (2)"))

    assert job.state.in_doubt_execution.execution_id == 1
