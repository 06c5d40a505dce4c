"""Gives values to the parameters of a master procedure, as assignments at the start of its body."""

import re
from collections.abc import Callable, Iterator

from orchestrator.importer.sql.dialect import ImportDialect
from orchestrator.importer.sql.statements import (
    Constant,
    Routine,
    RoutineBody,
    RoutineCall,
    SerialStatement,
    UnsplittableError,
    Variable,
    VariableAccess,
)
from orchestrator.model.parameters import check_parameter_name

type ParameterValues = dict[Variable, Constant]


def bind_batch_parameters(body: RoutineBody, dialect: ImportDialect) -> ParameterValues:
    """Return values that come from the batch's parameters, where a default allows that."""
    values = {}
    for parameter in body.parameters:
        # The value of a <Parameter> is text, in which ${NAME} refers to the environment.
        if parameter.default and "${" in (parameter.default_value or "${"):
            values[parameter.variable] = parameter.default
        elif not parameter.is_output:
            renamed = parameter._replace(name=_choose_batch_parameter_name(parameter.name))
            values[parameter.variable] = dialect.bind_parameter(renamed)
    return values


def _choose_batch_parameter_name(name: str) -> str:
    try:
        return check_parameter_name(name)
    except ValueError:
        return "master_" + re.sub(r"\W", lambda match: f"_{ord(match[0]):x}", name, flags=re.ASCII)


def bind_arguments(
    body: RoutineBody, call: RoutineCall, get_value: Callable[[Variable], Constant]
) -> ParameterValues:
    """Return the values that `call` passes. `get_value` evaluates a variable of the caller."""
    values = {p.variable: p.default for p in body.parameters if p.default}
    variables = {parameter.name.lower(): parameter.variable for parameter in body.parameters}
    for index, (name, value) in enumerate(call.arguments):
        variable = variables.get(name or "".join(list(variables)[index : index + 1]))
        if variable is None or value is None:
            raise UnsplittableError("an argument is not a constant")
        values[variable] = value if isinstance(value, Constant) else get_value(value)
    if len(values) < len(variables):
        raise UnsplittableError("a parameter has no value")
    return values


def build_assignments(
    routine: Routine, body: RoutineBody, values: ParameterValues, dialect: ImportDialect
) -> Iterator[SerialStatement]:
    for variable, value in values.items():
        targets = frozenset({variable})
        yield SerialStatement(
            dialect.format_assignment(variable, value.sql),
            routine.location,
            body.scope,
            accesses=[VariableAccess(writes=targets, is_computation=True)],
            overwrites=targets,
            is_pure=True,
            constant=value if value.is_repeatable else None,
        )
