"""Runs a shell command."""

import re
from functools import cache

lazy from typer.main import get_group

from orchestrator.config.command_scripts import COMMENT_LINE_PATTERN, read_named_files
from orchestrator.config.project import Project
from orchestrator.model.errors import InvalidInputError
from orchestrator.model.execution_errors import Failure, ProcessFailed
from orchestrator.model.parameters import get_parameter_key
from orchestrator.model.process import Definition
from orchestrator.system.process_group import SHELL, ProcessGroup, describe_exit
from orchestrator.system.process_marker import EXECUTION_VARIABLE
from workers.context import ExecutionContext
from workers.runners.base import Runner
from workers.runners.environment import (
    PARAMETER_PREFIX,
    build_base_environment,
    get_service_variables,
)
lazy from orchestrator.cli.main import app

_PARAMETER_REFERENCE_PATTERN = re.compile(rf"{PARAMETER_PREFIX}(\w+)")
#: A call of `orchestrator`, perhaps after a wrapper such as `timeout`. `log-*` needs no store. Nor
#: does `import`, which is also in Python's `from orchestrator import`.
_NESTED_COMMAND_PATTERN = re.compile(
    r"""(?<![\w.-])orchestrator["']? +(?!log-|import\b)([a-z][a-z-]*|["$\\])"""
)
_POLL_INTERVAL_SECONDS = 0.1


class CommandRunner(Runner):
    def __init__(self) -> None:
        self._environment: dict[str, str] = {}
        self._service_variables: dict[str, str] = {}

    def run(self, context: ExecutionContext) -> None:
        if not self._environment:
            self._environment = build_base_environment(context.project, context.log_address)
            self._service_variables = get_service_variables(context.project)
        # With -e, a line that fails ends the command, and so fails the process.
        arguments = [SHELL, "-ec", context.definition.body]
        try:
            environment = {
                **self._environment,
                **_select_used_variables(self._service_variables, context),
                EXECUTION_VARIABLE: str(context.execution_id),
                **_build_parameter_variables(context),
            }
            group = ProcessGroup(arguments, context.project.root, environment)
        except (OSError, ValueError, InvalidInputError) as error:
            context.effects.record_start_failure()
            cause = str(error).removesuffix(".")
            raise ProcessFailed(f"The command could not be started: {cause}.") from None
        # Waiting for the output to close also waits for the command's background jobs.
        while group.is_output_open or not group.wait_for_exit(_POLL_INTERVAL_SECONDS):
            if context.stop_status:
                group.terminate(context.reports.write_output, context.execution_id)
                context.raise_if_stopped()
            if group.is_output_open:
                group.forward_output(context.reports.write_output, _POLL_INTERVAL_SECONDS)
        if not (exit_code := group.process.returncode):
            group.release()
        else:
            # Programs that a failed command has left running would overlap its next attempt.
            group.terminate(context.reports.write_output, context.execution_id)
            last_line = context.reports.get_last_output_line()
            cause = f": {last_line}" if last_line else "."
            raise ProcessFailed(
                Failure(f"The command {describe_exit(exit_code)}{cause}", number=exit_code)
            )

    @classmethod
    def get_parameter_names(cls, definition: Definition, project: Project) -> set[str]:
        return {*project.parameters, *_collect_parameter_names(definition, project)}


def _build_parameter_variables(context: ExecutionContext) -> dict[str, str]:
    """Return an environment variable for each parameter.

    If a parameter refers to an unset `${NAME}`, raise InvalidInputError if the command uses the
    parameter. Otherwise omit the parameter with a warning.
    """
    variables = {}
    find_used_names = cache(lambda: _collect_parameter_names(context.definition, context.project))
    for name in context.parameters:
        try:
            variables[PARAMETER_PREFIX + name.upper()] = context.parameters[name]
        except InvalidInputError as error:
            if name in map(get_parameter_key, find_used_names()):
                raise
            context.reports.add_batch_warning(
                f"Commands do not get parameter '{name}'.", str(error)
            )
    return variables


def _select_used_variables(variables: dict[str, str], context: ExecutionContext) -> dict[str, str]:
    """Return the `variables` that the command or its scripts reference.

    Return all of `variables` if the command or a script runs a nested `orchestrator` command.
    """
    if not variables:
        return {}
    text = COMMENT_LINE_PATTERN.sub(
        "", "\n".join(_read_scripts(context.definition, context.project))
    )
    words = _NESTED_COMMAND_PATTERN.findall(text)
    if any(not word[0].isalpha() or word in _list_subcommands() for word in words):
        return variables
    return {name: variables[name] for name in variables.keys() & re.findall(r"\w+", text)}


def _collect_parameter_names(definition: Definition, project: Project) -> set[str]:
    """Return the names of the parameters that `definition` declares or its scripts reference.

    The command's own text counts as a script.
    """
    names = {parameter.name for parameter in definition.parameters}
    return names.union(
        *map(_PARAMETER_REFERENCE_PATTERN.findall, _read_scripts(definition, project))
    )


def _read_scripts(definition: Definition, project: Project) -> list[str]:
    return [text for text, _ in read_named_files(definition.body, project.root)]


@cache
def _list_subcommands() -> set[str]:
    return set(get_group(app).commands)
