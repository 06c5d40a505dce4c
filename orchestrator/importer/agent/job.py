"""An Agent job. The fields have the names and the defaults of msdb's procedure parameters."""

from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple

from orchestrator.model.errors import SourceLocation

NO_END_DATE = 99991231


class StepAction(IntEnum):
    QUIT_WITH_SUCCESS = 1
    QUIT_WITH_FAILURE = 2
    NEXT_STEP = 3
    GO_TO_STEP = 4


class JobStep(NamedTuple):
    location: SourceLocation
    step_id: int
    step_name: str = ""
    subsystem: str = "TSQL"
    command: str = ""
    cmdexec_success_code: int = 0
    on_success_action: int = StepAction.QUIT_WITH_SUCCESS
    on_success_step_id: int = 0
    on_fail_action: int = StepAction.QUIT_WITH_FAILURE
    on_fail_step_id: int = 0
    database_name: str = "master"
    database_user_name: str = ""
    retry_attempts: int = 0
    #: In minutes.
    retry_interval: int = 0
    output_file_name: str = ""
    proxy_id: int = 0
    proxy_name: str = ""

    @property
    def label(self) -> str:
        return f"step {self.step_id} ({self.step_name})"


class JobSchedule(NamedTuple):
    """A schedule. A date is the number YYYYMMDD, and a time is the number HHMMSS."""

    name: str = ""
    enabled: int = 1
    freq_type: int = 1
    freq_interval: int = 0
    freq_subday_type: int = 0
    freq_subday_interval: int = 0
    freq_relative_interval: int = 0
    freq_recurrence_factor: int = 0
    active_start_date: int = 0
    active_end_date: int = NO_END_DATE
    active_start_time: int = 0
    active_end_time: int = 235959


class AgentJob(NamedTuple):
    location: SourceLocation
    job_name: str = ""
    enabled: int = 1
    start_step_id: int = 1
    notify_email_operator_name: str = ""
    #: In ascending order of `step_id`.
    steps: Sequence[JobStep] = ()
    schedules: Sequence[JobSchedule] = ()
    #: The SSIS environments on the job's server, by reference id, as <Package> names them.
    environments: Mapping[int, str] = {}
