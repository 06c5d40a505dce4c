"""Validates process files without a store, and compares declared resources with inferred ones."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import replace
from pathlib import Path
from typing import NamedTuple

from orchestrator.config.project import PROCESS_DIRECTORY, Project
from orchestrator.databases.scopes import build_scopes
from orchestrator.graph.dag import Graph
from orchestrator.graph.file_matching import PathGlob
from orchestrator.graph.qualified_names import NameParts
from orchestrator.graph.resources import get_process_resource_names
from orchestrator.inference.parsing.parser import UNKNOWN_STATEMENT
from orchestrator.inference.process_analyzer import OFFLINE_CAUSE, AnalysisResult, ProcessAnalyzer
from orchestrator.model.errors import Diagnostic
from orchestrator.model.formatting import format_names
from orchestrator.model.names import is_path, normalize_name
from orchestrator.model.process import Definition
from orchestrator.operations.definitions.change_plan import (
    build_group_graphs,
    find_cycle_diagnostics,
    find_graph_diagnostics,
)
from orchestrator.operations.definitions.configure import find_unrunnable_processes
from orchestrator.operations.definitions.infer import get_diagnostics, infer_resources
from orchestrator.operations.definitions.lint.project_lint import lint_processes
from orchestrator.operations.definitions.script_expansion import load_process_files

_UNKNOWABLE_SQL_CAUSE = "Some of the SQL cannot be analyzed."
#: The reasons for an unresolved statement that a mistake in the SQL also gives.
_SUSPICIOUS_REASONS = ("cannot be parsed", UNKNOWN_STATEMENT, "calls the unknown")


class ValidationResult(NamedTuple):
    process_count: int
    errors: list[Diagnostic]
    warnings: list[str]
    is_valid: bool
    #: What could not be checked. Unlike a warning, a note never makes the result invalid.
    notes: Sequence[str] = ()


class _ResourceMismatch(NamedTuple):
    """A difference between a process's declared resources and those that its SQL uses."""

    process: int
    #: Completes the sentence "The SQL of PROCESS ...".
    predicate: str
    #: Whether it can make a batch produce wrong data.
    is_error: bool = False


def validate_process_files(
    project: Project, paths: Sequence[Path], *, offline: bool, strict: bool
) -> ValidationResult:
    """Validate the process files at `paths`, by default those of `project`.

    With `strict`, a warning also makes the result invalid.
    """
    files = load_process_files(project, paths or [project.root / PROCESS_DIRECTORY])
    scopes, process_count = build_scopes(project), len(files.declarations)
    if not files.is_complete:
        errors = [*files.diagnostics, *find_cycle_diagnostics(files, scopes)]
        return ValidationResult(process_count, errors, [], is_valid=False)
    definitions = {key: declaration.definition for key, declaration in files.declarations.items()}
    with ProcessAnalyzer(project, offline=offline) as analyzer:
        analyzer.register_definitions(definitions.values())
        inference = infer_resources(analyzer, files.declarations, {})
        enabled_keys = {key for key, definition in definitions.items() if definition.enabled}
        errors = [
            *project.schedule_errors,
            *files.diagnostics,
            *find_unrunnable_processes(project, files),
            *get_diagnostics(inference, enabled_keys),
        ]
        warnings, names_by_cause = inference.warnings, defaultdict(list)
        groups = build_group_graphs(inference.declarations, scopes).values()
        for declarations, graph in groups:
            errors += find_graph_diagnostics(declarations, graph)
            analyses = _analyze_declared_processes(analyzer, graph)
            for process, analysis in analyses.items():
                if cause := _find_incomplete_cause(analysis):
                    names_by_cause[cause].append(graph.definitions[process].name)
            for process, predicate, is_error in _find_mismatches(graph, analyses):
                definition, location, _ = declarations[process]
                diagnostic = Diagnostic(location, f"The SQL of '{definition.name}' {predicate}")
                if is_error:
                    errors.append(diagnostic)
                else:
                    warnings.append(str(diagnostic))
        if not paths:
            warnings += _describe_unmatched_max_ages(project, [graph for _, graph in groups])
        notes: list[str] = []
        for finding in lint_processes(project, analyzer, [graph for _, graph in groups]):
            location = files.declarations[normalize_name(finding.process)].location
            (warnings if finding.is_warning else notes).append(f"{location}: {finding.message}")
        catalog_errors = analyzer.list_catalog_errors()
    for cause, names in names_by_cause.items():
        message = f"{cause} Not fully compared: {format_names(names, 5)}."
        (notes if cause == _UNKNOWABLE_SQL_CAUSE else warnings).append(message)
    notes += (f"{error} Its SQL was not compiled." for error in catalog_errors)
    notes += (warning for warning in warnings if OFFLINE_CAUSE in warning)
    warnings = [warning for warning in warnings if OFFLINE_CAUSE not in warning]
    is_valid = not (errors or (strict and warnings))
    return ValidationResult(process_count, errors, warnings, is_valid, notes)


def _describe_unmatched_max_ages(project: Project, graphs: Sequence[Graph]) -> Iterator[str]:
    """Yield a warning for each pattern of `max_age_hours` that matches no written resource."""
    for pattern in project.max_age_hours:
        key = normalize_name(pattern)
        if not any(
            resource.is_matched_by(key, graph.scopes)
            and any(graph.definitions[writer].traits.is_runnable for writer in resource.writers)
            for graph in graphs
            for resource in graph.resources
        ):
            yield (
                f"No process writes a resource that matches '{pattern}', so its max_age_hours "
                "raises no alert."
            )


def _find_incomplete_cause(analysis: AnalysisResult) -> str | None:
    """Return why `analysis` may lack resources, or None if it is complete."""
    if analysis.catalog_error or not analysis.unresolved_statements:
        return analysis.catalog_error
    if any(s.reason.startswith(_SUSPICIOUS_REASONS) for s in analysis.unresolved_statements):
        return "Some of the SQL cannot be analyzed, and may be invalid."
    return _UNKNOWABLE_SQL_CAUSE


def _analyze_declared_processes(
    analyzer: ProcessAnalyzer, graph: Graph
) -> dict[int, AnalysisResult]:
    """Return the analysis of each SQL process in `graph`, by process index.

    Processes that rely on inference alone are omitted.
    """
    return {
        process: analyzer.analyze_process(definition)
        for process, definition in enumerate(graph.definitions)
        if definition.traits.runs_sql
        and (definition.inputs or definition.declared_outputs or not definition.infer)
    }


def _find_mismatches(
    graph: Graph, analyses: Mapping[int, AnalysisResult]
) -> Iterator[_ResourceMismatch]:
    """Yield the differences between the resources in `graph` and those in `analyses`."""
    actual_graph = Graph(
        [
            _substitute_inferred_resources(d, analyses.get(p))
            for p, d in enumerate(graph.definitions)
        ],
        graph.scopes,
    )
    writers = {resource.parts: resource.writers for resource in actual_graph.resources}
    process_names = get_process_resource_names(graph.definitions, graph.scopes)
    for process, analysis in analyses.items():
        if analysis.access is None:
            continue
        reads, writes = _get_explicit_resource_names(graph, process)
        actual_reads, actual_writes = _get_explicit_resource_names(actual_graph, process)
        process_resource_names = process_names.get(process, ())
        for parts, name in actual_writes.items():
            is_declared = parts in writes or _matches_declared_file(name, writes.values())
            if not is_declared and parts not in process_resource_names:
                yield _ResourceMismatch(
                    process, f"writes {name}. Add it to <Outputs>.", is_error=True
                )
        expected_reads = {*reads, *actual_writes, *process_resource_names}
        undeclared_reads = {p: name for p, name in actual_reads.items() if p not in expected_reads}
        unordered = _find_unordered_processes(
            graph, process, {w for p in undeclared_reads for w in writers[p]}
        )
        for parts, name in undeclared_reads.items():
            if names := [graph.definitions[w].name for w in writers[parts] if w in unordered]:
                predicate = f"reads {name}, and does not wait for {format_names(names)}."
                yield _ResourceMismatch(process, f"{predicate} Add it to <Inputs>.", is_error=True)
            else:
                yield _ResourceMismatch(process, f"also reads {name}.")
        if not (analysis.catalog_error or analysis.unresolved_statements):
            for verb, declared, actual in (
                ("read", reads, {*actual_reads, *actual_writes, *process_resource_names}),
                ("write", writes, actual_writes),
            ):
                for parts, name in declared.items():
                    if parts not in actual and len(parts) > 1:
                        yield _ResourceMismatch(process, f"does not {verb} {name}.")


def _matches_declared_file(name: str, declared_names: Iterable[str]) -> bool:
    """Return whether `name` is a path that a pattern or a directory in `declared_names` covers."""
    return is_path(name) and any(
        map(
            PathGlob.from_pattern(name).may_match_output, map(PathGlob.from_pattern, declared_names)
        )
    )


def _substitute_inferred_resources(
    definition: Definition, analysis: AnalysisResult | None
) -> Definition:
    """Return `definition` with the resources of `analysis` instead of the declared resources.

    The output table and its entry in <Outputs> are kept, because the SQL does not name that table.
    """
    if analysis is None or analysis.access is None:
        return definition
    table = definition.output_table
    outputs = tuple(
        output
        for output in definition.outputs
        if table and normalize_name(output.name).endswith(normalize_name(table.name))
    )
    return replace(
        definition, inputs=(), outputs=outputs, inferred=analysis.inferred, is_supplemented=False
    )


def _find_unordered_processes(graph: Graph, process: int, candidates: set[int]) -> set[int]:
    """Return the `candidates` that are neither ancestors of `process` nor declared <After> it."""
    candidates = candidates - {process, *graph.get_successors(process, after_only=True)}
    # Finding the ancestors can traverse the whole graph, and most undeclared reads have no writer.
    return candidates and candidates - graph.get_ancestors([process])


def _get_explicit_resource_names(
    graph: Graph, process: int
) -> tuple[dict[NameParts, str], dict[NameParts, str]]:
    """Return the input names and the output names of `process` in `graph`.

    Each dictionary maps a resource's name parts to its name. Implicit inputs and
    outputs are omitted.
    """
    reads = {
        resource.parts: resource.readers[process]
        for resource in graph.get_inputs(process)
        if process not in (resource.implicit_readers or ())
    }
    writes = {
        resource.parts: resource.writers[process]
        for resource in graph.get_outputs(process)
        if process not in (resource.implicit_writers or ())
    }
    return reads, writes
