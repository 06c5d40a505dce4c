"""Finds the likely mistakes among the unresolved statements that a sequence accepts as barriers."""

import re
from collections.abc import Iterator

from orchestrator.inference.parsing.parser import UNKNOWN_STATEMENT
from orchestrator.inference.process_analyzer import ProcessAnalyzer, format_unresolved_statements
from orchestrator.operations.definitions.lint.findings import Finding, SqlUnit

#: Excludes the procedures of the system and of other databases, which a catalog need not list.
_UNKNOWN_PROCEDURE_PATTERN = re.compile(
    r"calls the unknown procedure (?:[^.]*\.)?(?![sx]p_)[^.]+", re.IGNORECASE
)


def check_sequence_step(
    unit: SqlUnit, analyzer: ProcessAnalyzer, *, follows_unknown_code: bool
) -> Iterator[Finding]:
    """Yield a finding for a call of an unknown procedure, and for SQL that cannot be parsed.

    Only the first is a warning, and not if the catalog is incomplete or `follows_unknown_code`.
    """
    if unit.access is None or unit.is_condition or not unit.definition.sequence:
        return
    statements = unit.access.unresolved_statements
    calls = [s for s in statements if _UNKNOWN_PROCEDURE_PATTERN.fullmatch(s.reason)]
    unparsed = [s for s in statements if s.reason.startswith(("cannot be", UNKNOWN_STATEMENT))]
    is_certain = not follows_unknown_code and bool(
        calls and analyzer.get_catalog(unit.definition, unit.dialect or "").is_complete("")
    )
    for matches, is_warning in ((calls, is_certain), (unparsed, False)):
        if matches:
            message = f"{unit.subject} may be invalid: {format_unresolved_statements(matches)}."
            yield Finding(unit.definition.name, message, is_warning)
