"""Parses the script that creates an Agent job, as Management Studio generates it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

from orchestrator.databases.script import Statement, Token, split_at_go
from orchestrator.databases.sqlserver.syntax import SYNTAX, is_module_definition
from orchestrator.importer.agent.calls import Argument, CallScanner, ProcedureCall, RuntimeValue
from orchestrator.importer.agent.conversion import convert_job
from orchestrator.importer.agent.job import AgentJob, JobSchedule, JobStep
from orchestrator.importer.context import ImportContext
from orchestrator.importer.loads import (
    CHECK_PREFIX,
    MAX_SOURCE_BYTES,
    ImportedLoad,
    build_source_error,
)
from orchestrator.inference.parsing.line_index import LineIndex
from orchestrator.model.errors import InvalidConfigurationError, SourceLocation
from orchestrator.model.formatting import format_names

_STEP_PARAMETERS = """job_id job_name step_id step_name subsystem command additional_parameters
    cmdexec_success_code on_success_action on_success_step_id on_fail_action on_fail_step_id server
    database_name database_user_name retry_attempts retry_interval os_run_priority output_file_name
    flags proxy_id proxy_name"""
_SCHEDULE_PARAMETERS = " ".join(JobSchedule._fields[1:])
#: The leading parameters of each procedure that defines the job, for positional arguments.
_PARAMETERS_BY_PROCEDURE = {
    "sp_add_job": "job_name enabled description start_step_id",
    "sp_update_job": "job_id job_name new_name enabled description start_step_id",
    "sp_add_jobstep": _STEP_PARAMETERS,
    "sp_update_jobstep": _STEP_PARAMETERS,
    "sp_add_jobschedule": f"job_id job_name name {_SCHEDULE_PARAMETERS}",
    "sp_add_schedule": f"schedule_name {_SCHEDULE_PARAMETERS}",
    "sp_attach_schedule": "job_id job_name schedule_id schedule_name",
}
_IGNORED_PROCEDURES = frozenset(
    {"sp_add_category", "sp_add_jobserver", "sp_delete_job", "sp_delete_schedule"}
)
_UNSUPPORTED_PROCEDURES = frozenset(
    {"sp_delete_jobstep", "sp_update_schedule", "sp_update_jobschedule", "sp_detach_schedule"}
)
_WRITE_KEYWORDS = frozenset(
    {"INSERT", "UPDATE", "DELETE", "MERGE", "TRUNCATE", "CREATE", "ALTER", "DROP"}
)


def is_job_script(text: str) -> bool:
    """Return whether the script `text` calls sp_add_job, other than in a procedure's body."""
    if not re.search("sp_add_job", text, re.IGNORECASE):
        return False
    return any(
        call.procedure == "sp_add_job"
        for tokens in _list_batches(text)
        if not _is_module_batch(tokens)
        for call in CallScanner(tokens).scan_calls()
    )


def parse_job_script(
    text: str, location: SourceLocation, context: ImportContext, job_name: str | None = None
) -> ImportedLoad:
    """Return the processes for the job `job_name` in the script `text`, or for its only job."""
    if len(text) > MAX_SOURCE_BYTES:
        cause = f"The script is larger than {MAX_SOURCE_BYTES // 10**6} MB."
        raise build_source_error(location, cause)
    parser = _JobScriptParser(text, location, job_name)
    load = convert_job(parser.parse_job(), context)
    return load._replace(comments=(*load.comments, *parser.list_comments()))


def _list_batches(text: str) -> list[list[Token]]:
    # `GO 3` yields the same batch three times.
    return list({batch.start: batch.tokens for batch in split_at_go(text, SYNTAX)}.values())


def _is_module_batch(tokens: Sequence[Token]) -> bool:
    return is_module_definition(Statement("", 0, tuple(t.text.upper() for t in tokens[:4])))


def _get_job_id_variable(arguments: Mapping[str, Argument]) -> str:
    """Return the variable of the argument `@job_id` in upper case, or an empty string."""
    value = arguments["job_id"].value if "job_id" in arguments else None
    return value.variable.upper() if isinstance(value, RuntimeValue) else ""


class _JobScriptParser:
    def __init__(self, text: str, location: SourceLocation, job_name: str | None) -> None:
        self._text = text
        self._selected_name = job_name
        #: The names of the jobs that have been added so far.
        self._job_names: list[str] = []
        #: By the variable, in upper case, that has received the job's id.
        self._job_names_by_variable: dict[str, str] = {}
        self._location = location
        self._lines = LineIndex(text)
        self._job: AgentJob | None = None
        self._steps: dict[int, JobStep] = {}
        self._schedules: list[JobSchedule] = []
        #: The schedules of sp_add_schedule, in order of creation.
        self._unattached_schedules: dict[str, JobSchedule] = {}
        self._unknown_schedule_offsets: list[int] = []
        self._other_statement_offsets: list[int] = []

    def parse_job(self) -> AgentJob:
        for tokens in _list_batches(self._text):
            self._check_batch(tokens)
            self._other_statement_offsets += (
                token.start for token in tokens if token.text.upper() in _WRITE_KEYWORDS
            )
            if not _is_module_batch(tokens):
                for call in CallScanner(tokens).scan_calls():
                    self._apply_call(call)
        if self._job is None:
            names = format_names(self._job_names) or "none"
            raise self._build_error(0, f"The script does not add that job. It adds: {names}.")
        steps = [step for _, step in sorted(self._steps.items())]
        return self._job._replace(steps=steps, schedules=self._schedules)

    def list_comments(self) -> Iterator[str]:
        for offsets, subject in (
            (self._other_statement_offsets, "statements that are not part of the job"),
            (self._unknown_schedule_offsets, "schedules that it attaches but does not define"),
        ):
            if lines := sorted({self._get_location(offset).line or 0 for offset in offsets}):
                yield (
                    f"{CHECK_PREFIX}The script has {subject}, which were not imported. "
                    f"See line {format_names(list(map(str, lines)))}."
                )

    def _get_location(self, offset: int) -> SourceLocation:
        line = (self._location.line or 1) + self._lines.count_lines_before(offset)
        return self._location._replace(line=line)

    def _build_error(self, offset: int, cause: str) -> InvalidConfigurationError:
        return build_source_error(self._get_location(offset), cause)

    def _check_batch(self, tokens: Sequence[Token]) -> None:
        """Raise an error if the batch has a sign that the script is truncated."""
        for token in tokens:
            if token.text == "'" or token.text.startswith("/*"):
                raise self._build_error(token.start, "A string or a comment is not terminated.")
        labels = {a.text.upper() for a, b in pairwise(tokens) if b.text == ":"}
        for keyword, label in pairwise(tokens):
            if keyword.text.upper() == "GOTO" and label.text.upper() not in labels:
                cause = "The label of a GOTO is missing, so the script may be truncated."
                raise self._build_error(keyword.start, cause)

    def _apply_call(self, call: ProcedureCall) -> None:
        if call.procedure in _UNSUPPORTED_PROCEDURES:
            cause = f"{call.procedure} is not supported. Script the job again, as it is now."
            raise self._build_error(call.offset, cause)
        if call.procedure not in _PARAMETERS_BY_PROCEDURE:
            if call.procedure not in _IGNORED_PROCEDURES:
                self._other_statement_offsets.append(call.offset)
            return
        arguments = self._name_arguments(call)
        if call.procedure == "sp_add_schedule":
            if "schedule_name" in arguments:
                arguments["name"] = arguments["schedule_name"]
            schedule = JobSchedule(**self._convert_arguments(arguments, JobSchedule))
            self._unattached_schedules[schedule.name.casefold()] = schedule
        elif call.procedure == "sp_add_job":
            self._add_job(call, arguments)
        elif not self._is_for_selected_job(call, arguments) or self._job is None:
            return
        elif call.procedure == "sp_update_job":
            arguments.pop("job_name", None)
            self._job = self._job._replace(**self._convert_arguments(arguments, AgentJob))
        elif call.procedure == "sp_add_jobschedule":
            self._schedules.append(JobSchedule(**self._convert_arguments(arguments, JobSchedule)))
        elif call.procedure == "sp_attach_schedule":
            self._attach_schedule(call, arguments)
        else:
            self._apply_step_call(call, arguments)

    def _add_job(self, call: ProcedureCall, arguments: Mapping[str, Argument]) -> None:
        fields = self._convert_arguments(arguments, AgentJob)
        job = AgentJob(self._get_location(call.offset), **fields)
        self._job_names.append(job.job_name)
        if variable := _get_job_id_variable(arguments):
            self._job_names_by_variable[variable] = job.job_name
        if self._selected_name is None or self._selected_name.casefold() == job.job_name.casefold():
            if self._job is not None:
                raise self._build_error(
                    call.offset,
                    f"The script adds more than one job: {self._job.job_name}, {job.job_name}. "
                    "Choose one with --agent-job.",
                )
            self._job = job

    def _is_for_selected_job(self, call: ProcedureCall, arguments: Mapping[str, Argument]) -> bool:
        name = arguments["job_name"].value if "job_name" in arguments else None
        if not isinstance(name, str):
            # Any other variable holds the id or the name of the job that was added last.
            last_name = self._job_names[-1] if self._job_names else None
            name = self._job_names_by_variable.get(_get_job_id_variable(arguments), last_name)
        if self._job and name is not None and name.casefold() == self._job.job_name.casefold():
            return True
        if self._selected_name is None:
            cause = f"{call.procedure} refers to a job that the script has not added."
            raise self._build_error(call.offset, cause)
        return False

    def _attach_schedule(self, call: ProcedureCall, arguments: Mapping[str, Argument]) -> None:
        # A variable holds the id or the name of the schedule that was added last.
        key = next(reversed(self._unattached_schedules), None)
        for parameter in arguments.keys() & {"schedule_name", "schedule_id"}:
            if not isinstance(value := arguments[parameter].value, RuntimeValue):
                key = str(value).casefold()
        if key in self._unattached_schedules:
            self._schedules.append(self._unattached_schedules.pop(key))
        else:
            self._unknown_schedule_offsets.append(call.offset)

    def _apply_step_call(self, call: ProcedureCall, arguments: Mapping[str, Argument]) -> None:
        fields = self._convert_arguments(arguments, JobStep)
        step_id = fields.setdefault("step_id", len(self._steps) + 1)
        if "command" in arguments:
            fields["location"] = self._get_location(arguments["command"].offset)
        if call.procedure == "sp_update_jobstep":
            if step_id not in self._steps:
                raise self._build_error(call.offset, f"Step {step_id} has not been added.")
            self._steps[step_id] = self._steps[step_id]._replace(**fields)
        elif step_id in self._steps:
            cause = f"Step {step_id} is added twice. Script the job again, as it is now."
            raise self._build_error(call.offset, cause)
        else:
            fields.setdefault("location", self._get_location(call.offset))
            self._steps[step_id] = JobStep(**fields)

    def _name_arguments(self, call: ProcedureCall) -> dict[str, Argument]:
        """Return the arguments of `call` that are not NULL, by parameter name."""
        if call.error_offset is not None:
            cause = f"The arguments of {call.procedure} are malformed."
            raise self._build_error(call.error_offset, cause)
        parameters = _PARAMETERS_BY_PROCEDURE[call.procedure].split()
        arguments = {}
        for index, argument in enumerate(call.arguments):
            if argument.name is None and index >= len(parameters):
                cause = f"Argument {index + 1} of {call.procedure} needs its parameter's name."
                raise self._build_error(argument.offset, cause)
            if argument.value is not None:
                arguments[argument.name or parameters[index]] = argument
        return arguments

    def _convert_arguments(
        self, arguments: Mapping[str, Argument], record_type: type[AgentJob | JobStep | JobSchedule]
    ) -> dict[str, Any]:
        """Return the values in `arguments` for the text and integer fields of `record_type`."""
        fields: dict[str, Any] = {}
        field_types = record_type.__annotations__
        for name, (_, value, offset) in arguments.items():
            if (field_type := field_types.get(name)) not in (str, int):
                continue
            if isinstance(value, RuntimeValue):
                raise self._build_error(
                    offset,
                    f"@{name} is computed when the script runs. Create the job, and import it "
                    "with --agent-job.",
                )
            try:
                fields[name] = field_type(value)
            except ValueError:
                raise self._build_error(offset, f"@{name} must be an integer.") from None
        return fields
