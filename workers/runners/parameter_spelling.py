"""Detects a misspelled <Parameter>, which would otherwise leave a default silently in effect."""

from collections.abc import Collection, Iterable
lazy from difflib import get_close_matches

from orchestrator.model.execution_errors import ProcessFailed
from orchestrator.model.maintenance import ANALYZE_STATS
from orchestrator.model.parameters import get_indirect_parameter_keys, get_parameter_key
from workers.context import ExecutionContext

#: The similarity ratio from which one name counts as a misspelling of another.
_MIN_SIMILARITY = 0.8


def check_parameter_spelling(
    context: ExecutionContext, declared_keys: Collection[str]
) -> list[str]:
    """Return the names of the unused <Parameter> elements. Call this before the work starts.

    Raise ProcessFailed if an unused name resembles a key in `declared_keys` that has no value, and
    so would keep its default.
    """
    definition = context.definition
    used_keys = {*declared_keys, *get_indirect_parameter_keys(definition), ANALYZE_STATS}
    unused_names = [
        parameter.name
        for parameter in definition.parameters
        if get_parameter_key(parameter.name) not in used_keys
    ]
    unset_keys = [key for key in declared_keys if key not in context.parameters]
    for name in unused_names if unset_keys else ():
        if matches := get_close_matches(get_parameter_key(name), unset_keys, 1, _MIN_SIMILARITY):
            context.effects.record_start_failure()
            raise ProcessFailed(
                f"Parameter '{name}' is not declared, and '{matches[0]}' would keep its "
                "default. Correct the name in <Parameters>, or remove it."
            )
    return unused_names


def check_declared_parameters(context: ExecutionContext, declared_names: Iterable[str]) -> None:
    """Record `declared_names`, and log a warning for each unused <Parameter>.

    `declared_names` are the parameter names of a procedure or package.
    """
    declared_keys = set(map(get_parameter_key, declared_names))
    context.set_declared_parameter_keys(declared_keys)
    for name in check_parameter_spelling(context, declared_keys):
        context.reports.add_warning(f"Parameter '{name}' is not declared, so it was not passed.")
