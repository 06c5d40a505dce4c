"""Finds the statements that the work depends on, and the origin of each value that it reads."""

import re
from collections import defaultdict
from collections.abc import Container, Sequence
from typing import NamedTuple

from orchestrator.importer.sql.statements import (
    GENERATED_KEY,
    STATEMENT_STATUS,
    SerialStatement,
    Variable,
    Variables,
)

#: Bounds the chain of assignments that a step repeats, as for a counter that each step increments.
_MAX_CONSTANT_DEPTH = 100
#: The settings that change how text converts to a date or a time.
_DATE_SETTINGS = frozenset({"SET DATEFORMAT", "SET LANGUAGE", "datestyle", "timezone", "time"})
#: Matches the types and functions that convert text to a date or a time.
_DATE_WORD = re.compile(r"date|time|year|month|day", re.IGNORECASE)


class Dataflow(NamedTuple):
    """Statements are identified by their indexes."""

    #: The statements that do work or set a setting, and those whose values these read.
    required: set[int]
    #: The required statements that give the same value in any session, so steps can repeat them.
    constants: set[int]
    #: For each required statement: the statement that last assigned each variable that it reads.
    origins: dict[int, dict[Variable, int]]


def analyze_dataflow(
    statements: Sequence[SerialStatement], output_callers: Container[int]
) -> Dataflow:
    """`output_callers` are the statements that may call a routine with an output parameter."""
    relevant_variables = _find_relevant_variables(statements)
    accesses = [
        _get_access(statement, relevant_variables, has_outputs=index in output_callers)
        for index, statement in enumerate(statements)
    ]
    flow = Dataflow(set(), set(), {})
    live_variables: set[Variable] = set()
    live_reads: dict[int, Variables] = {}
    for index in reversed(range(len(statements))):
        statement, (reads, writes) = statements[index], accesses[index]
        if not statement.is_pure or live_variables & writes:
            flow.required.add(index)
            # A variable that is only sometimes assigned can keep its earlier value.
            live_reads[index] = reads | (writes & live_variables) - statement.overwrites
            live_variables -= statement.overwrites
            live_variables |= reads
    last_writers: dict[Variable, int] = {}
    depths: dict[int, int] = {}
    date_setting_index = max(
        (index for index, s in enumerate(statements) if s.setting_key in _DATE_SETTINGS), default=0
    )
    for index in sorted(flow.required):
        flow.origins[index] = origins = {
            variable: last_writers[variable]
            for variable in live_reads[index]
            if variable in last_writers
        }
        # A step applies its settings before it repeats the constants.
        precedes_setting = index < date_setting_index and any(
            _DATE_WORD.search(f"{variable.type_sql} {statements[index].text}")
            for variable in statements[index].overwrites
        )
        if statements[index].constant and flow.constants.issuperset(origins.values()):
            depths[index] = 1 + max((depths[origin] for origin in origins.values()), default=0)
            if depths[index] <= _MAX_CONSTANT_DEPTH and not precedes_setting:
                flow.constants.add(index)
        last_writers |= dict.fromkeys(accesses[index][1], index)
    return flow


def _find_relevant_variables(statements: Sequence[SerialStatement]) -> set[Variable]:
    """Return the variables whose values can reach anything but a message."""
    sources: defaultdict[Variable, list[Variable]] = defaultdict(list)
    pending: list[Variable] = []
    for statement in statements:
        for access in statement.accesses:
            if access.is_computation:
                for variable in access.writes:
                    sources[variable] += access.reads
            else:
                pending += access.reads
    relevant_variables = set()
    while pending:
        if (variable := pending.pop()) not in relevant_variables:
            relevant_variables.add(variable)
            pending += sources[variable]
    return relevant_variables


def _get_access(
    statement: SerialStatement, relevant_variables: set[Variable], *, has_outputs: bool
) -> tuple[Variables, Variables]:
    """Return the variables that `statement` reads and may write, apart from its messages."""
    reads: set[Variable] = set()
    writes = set(statement.overwrites)
    for access in statement.accesses:
        writes |= access.writes | access.reads if access.is_call and has_outputs else access.writes
        if statement.is_pure or not access.is_computation or access.writes & relevant_variables:
            reads |= access.reads
    if statement.is_work:
        writes |= {STATEMENT_STATUS, GENERATED_KEY}
    return frozenset(reads), frozenset(writes)
