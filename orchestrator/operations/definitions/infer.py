"""Adds the inferred resources to definitions. SQL that cannot be analyzed is never ignored."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import replace
from typing import NamedTuple

from orchestrator.config.project import Project
from orchestrator.model.errors import Diagnostic, InvalidInputError
from orchestrator.model.formatting import format_names
from orchestrator.model.job import BatchJob
from orchestrator.model.names import normalize_name
from orchestrator.model.process import Declaration, Definition, InferredResources, RunCondition
from orchestrator.model.status import ProcessStatus
from orchestrator.operations.definitions.parameter_values import (
    format_unset_parameters,
    list_unset_parameters,
)
from orchestrator.store import inference_cache
from orchestrator.store.processes import StoredProcess
from orchestrator.store.store import Store
lazy from orchestrator.inference.process_analyzer import (
    AnalysisResult,
    ProcessAnalyzer,
    format_unresolved_statements,
)

_DECLARATION_HINT = (
    'Declare its <Inputs> and <Outputs>. If it has no output of its own, add infer="false".'
)
_SEQUENCE_HINT = "Or move the group's other processes into its sequence, where it is a barrier."


class InferenceResult(NamedTuple):
    #: By normalized process name, as are `diagnostics`.
    declarations: dict[str, Declaration]
    #: For each process that must not run as it is declared.
    diagnostics: dict[str, Diagnostic]
    warnings: list[str]


@contextmanager
def open_analyzer(
    project: Project, store: Store
) -> Iterator[tuple[ProcessAnalyzer, dict[str, str]]]:
    """Yield a `ProcessAnalyzer` and the SQL summary cache, which is loaded from `store`.

    The analyzer adds new summaries to the cache in memory.
    """
    with store.connect() as connection:
        cache = inference_cache.load_summaries(connection)
    with ProcessAnalyzer(project, cache) as analyzer:
        yield analyzer, cache


def infer_resources(
    analyzer: ProcessAnalyzer,
    declarations: Mapping[str, Declaration],
    stored: Mapping[str, StoredProcess],
    *,
    is_unattended: bool = False,
    override_names: Collection[str] = (),
) -> InferenceResult:
    """Return `declarations` with their inferred resources, and the diagnostics and warnings.

    If a catalog cannot be read, the previous inference in `stored` is reused. If `is_unattended`,
    an unresolved statement that `configure` has not reported is an error even if the process
    declares its resources. Otherwise a procedure's required parameters must have values, or be
    among `override_names`.
    """
    result = InferenceResult({}, {}, [])
    names_by_warning: defaultdict[str, list[str]] = defaultdict(list)
    current = {key: process.definition for key, process in stored.items() if not process.is_retired}
    current |= {key: declaration.definition for key, declaration in declarations.items()}
    is_self_contained = _build_containment_test(current.values())
    for key, declaration in declarations.items():
        definition = declaration.definition
        if definition.check_reads is not None:
            definition = replace(definition, check_reads=analyzer.analyze_checks(definition))
        if definition.sequence and definition.output_table:
            references = analyzer.find_output_references(definition)
            if references is None:
                references = stored[key].definition.output_references if key in stored else ()
            definition = replace(definition, output_references=references)
        if definition.infer:
            analysis = analyzer.analyze_process(definition)
            cause = analysis.catalog_error
            if analysis.access and definition.enabled and not is_unattended:
                names = list_unset_parameters(
                    analyzer.project,
                    definition,
                    analysis.access.required_parameters,
                    override_names,
                )
                if names:
                    subject = f"The procedure of '{definition.name}'"
                    result.warnings.append(format_unset_parameters(subject, names))
            if cause and (inferred := _get_reusable_inference(definition, stored.get(key))):
                warning = f"{cause} The previous inference is reused for"
                names_by_warning[warning].append(definition.name)
                definition = replace(definition, inferred=inferred)
            else:
                if cause and (analysis.access or not definition.is_supplemented):
                    names_by_warning[_format_catalog_warning(analysis)].append(definition.name)
                if analysis.unresolved_statements and not (
                    definition.is_supplemented or is_self_contained(definition)
                ):
                    _report_unresolved_statements(result, key, declaration, analysis, is_unattended)
                definition = replace(
                    definition, inferred=analysis.get_inferred_resources(definition)
                )
        result.declarations[key] = declaration._replace(definition=definition)
    for warning, names in names_by_warning.items():
        result.warnings.append(f"{warning}: {format_names(names, 5)}.")
    return result


def check_sql_is_analyzed(jobs: Sequence[BatchJob]) -> None:
    """Raise InvalidInputError if the dependencies of one of `jobs` are unknown.

    The error is raised only if that job's resources could not be inferred and another job
    has, or may have, resources.
    """
    ordered_jobs: list[BatchJob] = []
    unanalyzed_jobs: list[BatchJob] = []
    is_self_contained = _build_containment_test(job.definition for job in jobs)
    for job in jobs:
        definition = job.definition
        if definition.all_inputs or definition.all_outputs or is_self_contained(definition):
            ordered_jobs.append(job)
        elif definition.infer and definition.inferred is None and not job.is_skipped:
            is_done = job.state.status is ProcessStatus.DONE
            (ordered_jobs if is_done else unanalyzed_jobs).append(job)
    if unanalyzed_jobs and len(ordered_jobs) + len(unanalyzed_jobs) > 1:
        names = format_names([job.name for job in unanalyzed_jobs])
        raise InvalidInputError(
            f"The SQL of {names} could not be read, so its dependencies are unknown. Nothing was "
            "started. Deploy the SQL and make its database reachable from this machine. "
            f"Alternatively: {_DECLARATION_HINT}"
        )


def get_diagnostics(inference: InferenceResult, keys: Collection[str]) -> list[Diagnostic]:
    """Return the diagnostics of the processes whose normalized names are in `keys`."""
    return [diagnostic for key, diagnostic in inference.diagnostics.items() if key in keys]


def _build_containment_test(definitions: Iterable[Definition]) -> Callable[[Definition], bool]:
    """Return a test of whether a process's sequence holds all the ordinary processes of its group.

    Such a process needs no known resources, because it can be a barrier. Nothing would order it
    with a process outside its sequence.
    """
    sequences_by_group: defaultdict[str, set[str | None]] = defaultdict(set)
    for definition in definitions:
        if definition.traits.is_runnable and definition.run_on is RunCondition.SUCCESS:
            sequences_by_group[normalize_name(definition.group)].add(definition.sequence)
    return lambda d: (
        bool(d.sequence) and sequences_by_group[normalize_name(d.group)] <= {d.sequence}
    )


def _format_catalog_warning(analysis: AnalysisResult) -> str:
    if analysis.access:
        return f"{analysis.catalog_error} The database's views and routines were not analyzed for"
    return f"{analysis.catalog_error} Nothing is inferred yet for"


def _report_unresolved_statements(
    result: InferenceResult,
    key: str,
    declaration: Declaration,
    analysis: AnalysisResult,
    is_unattended: bool,
) -> None:
    """Add a diagnostic or a warning to `result` for unresolved statements in `analysis`.

    It is a warning if `declaration` has an exclusive output, unless `is_unattended` and a
    statement has not been reported before.
    """
    definition, statements = declaration.definition, analysis.unresolved_statements
    message = (
        f"The SQL of '{definition.name}' cannot be analyzed: "
        f"{format_unresolved_statements(statements)}."
    )
    reported = definition.inferred.unresolved_statements if definition.inferred else ()
    if not definition.has_exclusive_outputs:
        hint = _SEQUENCE_HINT if definition.sequence else None
        sentences = filter(None, (message, analysis.catalog_error, _DECLARATION_HINT, hint))
        result.diagnostics[key] = Diagnostic(declaration.location, " ".join(sentences))
    elif is_unattended and any(unresolved.statement not in reported for unresolved in statements):
        hint = "If its declared resources cover that, run `orchestrator configure`."
        result.diagnostics[key] = Diagnostic(declaration.location, f"{message} {hint}")
    else:
        result.warnings.append(f"{message} Its declared resources must cover that.")


def _get_reusable_inference(
    definition: Definition, stored: StoredProcess | None
) -> InferredResources | None:
    """Return the inference of `stored` if `definition` can reuse it, or None.

    The inference must have used the catalog, and be for the same SQL and database. If it has
    unresolved statements, `definition` must have an exclusive output.
    """
    if stored is None or not (inferred := stored.definition.inferred) or not inferred.is_complete:
        return None
    if inferred.unresolved_statements and not definition.has_exclusive_outputs:
        return None
    keys = {
        (d.kind, d.script, d.connection, d.target_group) for d in (stored.definition, definition)
    }
    return inferred if len(keys) == 1 else None
