"""Applies every check to the processes of a project."""

import re
from collections.abc import Iterator, Sequence

from orchestrator.config.project import Project
from orchestrator.graph.dag import Graph
from orchestrator.inference.process_analyzer import ProcessAnalyzer
from orchestrator.operations.definitions.lint.findings import Finding, list_sql_units
from orchestrator.operations.definitions.lint.parameters import check_parameters
from orchestrator.operations.definitions.lint.python_functions import FunctionChecker
from orchestrator.operations.definitions.lint.sequence_steps import check_sequence_step
from orchestrator.operations.definitions.lint.statements import StatementChecker
from orchestrator.operations.definitions.lint.table_creators import TableCreators
from orchestrator.operations.definitions.lint.tables import check_tables


def lint_processes(
    project: Project, analyzer: ProcessAnalyzer, graphs: Sequence[Graph]
) -> Iterator[Finding]:
    """Yield the findings for the enabled processes in `graphs`, which are those of all groups."""
    definitions = [definition for graph in graphs for definition in graph.definitions]
    units = {d.name: list(list_sql_units(project, analyzer, d)) for d in definitions}
    creators = TableCreators(project, definitions, units)
    statement_checker = StatementChecker(project, analyzer, creators)
    function_checker = FunctionChecker(
        project, {re.split(r"[/\\]", output.name)[-1] for d in definitions for output in d.outputs}
    )
    for graph in graphs:
        sources = set(creators.find_unknown_code(graph))
        followers = graph.get_descendants(sources)
        for process, definition in enumerate(graph.definitions):
            if not definition.enabled:
                continue
            yield from check_parameters(project, definition, units[definition.name])
            if definition.traits.calls_function:
                yield from function_checker.check_function(definition)
            is_uncertain = process in sources or process in followers
            for unit in units[definition.name]:
                yield from check_tables(unit, creators, follows_unknown_code=is_uncertain)
                yield from check_sequence_step(
                    unit, analyzer, follows_unknown_code=process in followers
                )
                yield from statement_checker.check_statements(
                    unit, follows_unknown_code=is_uncertain
                )
