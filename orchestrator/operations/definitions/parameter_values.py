"""Determines which parameters of a process have a value without `--param`."""

from collections.abc import Iterable

from orchestrator.config.project import Project
from orchestrator.model.formatting import format_names
from orchestrator.model.names import normalize_name
from orchestrator.model.parameters import BUILT_IN_PARAMETERS, EXECUTION_ID, get_parameter_key
from orchestrator.model.process import Definition

PARAMETER_HINT = "Add a <Parameter>, or a default in [parameters], which --param overrides."


def get_supplied_keys(project: Project, definition: Definition) -> set[str]:
    """Return the keys of the parameters that the process file, the settings or a schedule sets."""
    names = [*BUILT_IN_PARAMETERS, EXECUTION_ID, *project.parameters]
    names += (parameter.name for parameter in definition.parameters)
    for schedule in project.schedules.values():
        if normalize_name(schedule.group) == normalize_name(definition.group):
            for process_name, _, name in (key.rpartition(":") for key in schedule.parameters):
                if normalize_name(process_name) in ("", normalize_name(definition.name)):
                    names.append(name)
    return set(map(get_parameter_key, names))


def list_unset_parameters(
    project: Project,
    definition: Definition,
    names: Iterable[str],
    override_names: Iterable[str] = (),
) -> list[str]:
    """Return those of `names` that have no value for `definition`, nor are in `override_names`."""
    if not (names := list(names)):
        return []
    supplied_keys = get_supplied_keys(project, definition).union(
        map(get_parameter_key, override_names)
    )
    return [name for name in names if get_parameter_key(name) not in supplied_keys]


def format_unset_parameters(subject: str, names: list[str]) -> str:
    return f"{subject} needs a value for: {format_names(names)}. {PARAMETER_HINT}"
