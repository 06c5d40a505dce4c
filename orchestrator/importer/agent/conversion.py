"""Converts an Agent job to the processes of a sequence."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime

from orchestrator.config.credential_patterns import mask_credentials
from orchestrator.config.process_files.writer import ProcessEntry
from orchestrator.importer.agent.command_steps import convert_cmdexec_step, convert_powershell_step
from orchestrator.importer.agent.flow import PlannedStep, plan_steps
from orchestrator.importer.agent.job import AgentJob, JobStep
from orchestrator.importer.agent.package_steps import DTEXEC_PATTERN, convert_package_step
from orchestrator.importer.agent.schedules import describe_schedules
from orchestrator.importer.agent.sql_steps import convert_sql_step
from orchestrator.importer.agent.tokens import replace_constant_tokens
from orchestrator.importer.context import ImportContext
from orchestrator.importer.entries import (
    add_comments,
    build_failing_entry,
    clear_first_run_condition,
    sanitize_name,
    update_definition,
)
from orchestrator.importer.loads import CHECK_PREFIX, ImportedLoad, build_source_error
from orchestrator.model.process import RetryOverrides, RunCondition

_NON_XML_CHARACTER_PATTERN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
#: Agent's own limits.
_MAX_RETRY_ATTEMPTS, _MAX_RETRY_MINUTES = 9999, 9999


def convert_job(job: AgentJob, context: ImportContext) -> ImportedLoad:
    for step in job.steps:
        _check_step(step)
    entries: list[ProcessEntry] = []
    comments = list(_describe_job(job, context))
    for plan in plan_steps(job):
        if step_entries := _convert_step(plan, job, context):
            entries += step_entries
        else:
            comments.append(f"No process was made for {plan.step.label}: its command is empty.")
    if not entries:
        raise build_source_error(job.location, "The command of every step is empty.")
    name = sanitize_name(job.job_name, "job")
    entries, shared_checks = _extract_shared_checks(clear_first_run_condition(entries))
    return ImportedLoad(name, entries, [*map(mask_credentials, comments), *shared_checks])


def _extract_shared_checks(entries: Sequence[ProcessEntry]) -> tuple[list[ProcessEntry], list[str]]:
    """Return `entries` without the CHECK comments that several have, and one comment for each."""
    names_by_comment: defaultdict[str, list[str]] = defaultdict(list)
    for entry in entries:
        for comment in entry.comments:
            names_by_comment[comment].append(f"'{entry.definition.name}'")
    shared = {
        comment: comment.replace(CHECK_PREFIX, f"{CHECK_PREFIX}For each of {', '.join(names)}: ", 1)
        for comment, names in names_by_comment.items()
        if len(names) > 1 and comment.startswith(CHECK_PREFIX)
    }
    remaining = [e._replace(comments=[c for c in e.comments if c not in shared]) for e in entries]
    return remaining, list(shared.values())


def _check_step(step: JobStep) -> None:
    if match := _NON_XML_CHARACTER_PATTERN.search(step.command + step.step_name):
        cause = f"has the character U+{ord(match[0]):04X}, which XML cannot represent"
    elif not (
        0 <= step.retry_attempts <= _MAX_RETRY_ATTEMPTS
        and 0 <= step.retry_interval <= _MAX_RETRY_MINUTES
    ):
        cause = f"has a retry count or interval outside the range 0 to {_MAX_RETRY_ATTEMPTS}"
    else:
        return
    raise build_source_error(step.location, f"Step {step.step_id} {cause}.")


def _describe_job(job: AgentJob, context: ImportContext) -> Iterator[str]:
    if not job.enabled:
        yield f"{CHECK_PREFIX}The job is disabled."
    yield from describe_schedules(job, context.group, datetime.now(context.project.tzinfo).date())
    if not job.schedules:
        yield "The job has no schedule."
    if operator := job.notify_email_operator_name:
        yield f"{CHECK_PREFIX}The job notified the operator '{operator}'. Set [alerts] instead."


def _convert_step(plan: PlannedStep, job: AgentJob, context: ImportContext) -> list[ProcessEntry]:
    command = replace_constant_tokens(plan.step, job.job_name).replace("\r\n", "\n")
    step = plan.step._replace(command=command)
    name = sanitize_name(step.step_name, f"step {step.step_id}")
    entries = _convert_command(step, name, job, context, _get_unsplit_reason(plan))
    if entries:
        entries[0] = add_comments(entries[0], *plan.comments, *_describe_identity(step))
    if plan.loop_end:
        reason = f"the job repeats from {step.label} each time that {plan.loop_end.label} succeeds"
        entries.insert(0, build_failing_entry(f"loop at {name}", reason))
    fields: dict[str, object] = {"run_on": plan.run_on}
    if plan.is_barrier:
        fields["is_barrier"] = True
        comment = f"It is a barrier, because a failure of {step.label} ended the job with success."
        entries = [add_comments(entry, comment) for entry in entries]
    if not plan.is_enabled:
        fields["enabled"] = False
    if step.retry_attempts:
        seconds = step.retry_interval * 60.0
        fields["retry"] = RetryOverrides(step.retry_attempts, seconds, seconds, multiplier=1.0)
    return [update_definition(entry, **fields) for entry in entries]


def _get_unsplit_reason(plan: PlannedStep) -> str | None:
    if plan.step.retry_attempts:
        return "a retry must repeat all its statements"
    if plan.run_on is not RunCondition.SUCCESS:
        return "it runs after a failure, and must stop at its own first error"
    return None if plan.is_enabled else "it is disabled"


def _convert_command(
    step: JobStep, name: str, job: AgentJob, context: ImportContext, unsplit_reason: str | None
) -> list[ProcessEntry]:
    if not step.command.strip():
        return []
    subsystem = step.subsystem.upper()
    if subsystem == "CMDEXEC" and (program := DTEXEC_PATTERN.match(step.command)):
        subsystem, step = "SSIS", step._replace(command=step.command[program.end() :])
    match subsystem:
        case "TSQL":
            return convert_sql_step(step, name, context, unsplit_reason)
        case "SSIS" | "DTS":
            return [convert_package_step(step, name, job.environments, context)]
        case "CMDEXEC":
            return [convert_cmdexec_step(step, name)]
        case "POWERSHELL":
            return [convert_powershell_step(step, name)]
    # The command is omitted, since these subsystems have their own syntax for passwords.
    return [build_failing_entry(name, f"no kind of process runs the subsystem {step.subsystem}")]


def _describe_identity(step: JobStep) -> Iterator[str]:
    if step.database_user_name:
        yield (
            f"{CHECK_PREFIX}The step ran as the database user {step.database_user_name}, whose "
            "permissions and default schema may differ from the connection's. See `credentials`."
        )
    if proxy := step.proxy_name or step.proxy_id:
        yield f"{CHECK_PREFIX}The step ran under the Agent proxy {proxy}, which is not used now."
    if step.output_file_name:
        yield f"The step's output went to {step.output_file_name}. Now `logs` shows it."
