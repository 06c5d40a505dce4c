"""The entry points of the analysis: the table access of a script, or of a named object."""

from orchestrator.databases.catalog import ObjectKind
from orchestrator.inference.access_collector import TableAccess, UnresolvedStatement
from orchestrator.inference.catalog import RELATIONS, ROUTINES, Catalog
from orchestrator.inference.frames import CallFrame
from orchestrator.inference.resolver import AccessResolver, run_task
from orchestrator.inference.summary import SqlAction, SummaryStep
from orchestrator.model.names import split_name


def analyze_script(text: str, catalog: Catalog) -> TableAccess:
    """Return the table access of running the script `text`."""
    resolver = AccessResolver(catalog)
    summary = catalog.summary_cache.get_summary(text, catalog.dialect)
    run_task(resolver.resolve_steps(summary, CallFrame(resolver.name_resolver.create_context())))
    return resolver.collector.build_access("script")


def analyze_object(name: str, catalog: Catalog) -> TableAccess:
    """Return the table access of calling or querying the routine or view `name`.

    The reads include the object itself.
    """
    resolver = AccessResolver(catalog)
    parts, frame = tuple(split_name(name)), CallFrame(resolver.name_resolver.create_context())
    entries = resolver.name_resolver.find_entries(
        parts, frame.context, ROUTINES
    ) or resolver.name_resolver.find_entries(parts, frame.context, RELATIONS)
    if not entries or len(parts) > 3:
        return TableAccess(
            unresolved_statements=(UnresolvedStatement(None, 0, name, "names an unknown object"),),
            kind=None,
        )
    for entry in resolver.collector.row_changes.iterate_alternatives(entries):
        resolver.collector.add_access(SqlAction.READ, entry.name)
        target = entry.definition.target
        is_call = bool(
            target and resolver.name_resolver.find_entries(target, entry.context, ROUTINES)
        )
        step = SummaryStep(SqlAction.CALL if is_call else SqlAction.READ, parts, statement=name)
        run_task(resolver.expand_entry(entry, step, CallFrame(frame.context)))
    access = resolver.collector.build_access(entries[0].kind.value)
    if entries[0].kind is not ObjectKind.PROCEDURE:
        return access
    # A call may select any overload.
    first_names, *other_names = (entry.definition.required_parameters for entry in entries)
    names = (name for name in first_names if all(name in others for others in other_names))
    return access._replace(required_parameters=tuple(names))
