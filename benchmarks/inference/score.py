"""Scores inferred access against a ground truth.

An edge is one object's use of one table, view or routine.
"""

from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

from orchestrator.inference import TableAccess

READ, INDEX, WRITE = "read", "index", "write"
#: In ascending order: each role implies at least the dependencies of the earlier ones.
_STRENGTHS = (READ, INDEX, WRITE)


class ObservedAccess(NamedTuple):
    name: str
    #: The roles that are consistent with the evidence.
    roles: tuple[str, ...]
    #: The server only checked a foreign key in this table, which by design is not an edge.
    is_key_check: bool = False


class InferenceCase(NamedTuple):
    label: str
    access: TableAccess
    #: None if it is unavailable, as when the SQL failed to run.
    ground_truth: Sequence[ObservedAccess] | None
    is_dynamic: bool
    #: The names that the ground truth does not cover.
    unobserved: Container[str] = ()

    @property
    def edges(self) -> dict[str, str]:
        lists = (self.access.reads, self.access.indexes, self.access.writes)
        return {
            name.lower(): role
            for role, names in zip(_STRENGTHS, lists, strict=True)
            for name in names
            if name.lower() not in self.unobserved
        }

    def list_missed_accesses(self) -> list[ObservedAccess]:
        edges = self.edges
        return [
            observed
            for observed in set(self.ground_truth or ())
            if observed.name not in edges
            or _STRENGTHS.index(edges[observed.name]) < min(map(_STRENGTHS.index, observed.roles))
        ]

    def list_unconfirmed_edges(self) -> list[tuple[str, str]]:
        observed_edges = {
            (observed.name, role) for observed in self.ground_truth or () for role in observed.roles
        }
        return [edge for edge in self.edges.items() if edge not in observed_edges]


def print_report(cases_by_catalog: Mapping[str, Sequence[InferenceCase]]) -> None:
    for catalog, cases in cases_by_catalog.items():
        print(f"== {catalog}")
        # Unresolved SQL requires declared edges, so a miss there is not silent.
        resolved_cases = [
            case
            for case in cases
            if case.ground_truth is not None and not case.access.unresolved_statements
        ]
        static_cases = [case for case in cases if not case.is_dynamic]
        missed = {
            (c.label, u.name)
            for c in resolved_cases
            for u in c.list_missed_accesses()
            if not u.is_key_check
        }
        key_checks = {
            (c.label, u.name)
            for c in resolved_cases
            for u in c.list_missed_accesses()
            if u.is_key_check
        }
        scored_cases = [case for case in resolved_cases if not case.is_dynamic]
        unconfirmed = [
            (case.label, *edge) for case in scored_cases for edge in case.list_unconfirmed_edges()
        ]
        for label, name in sorted(missed):
            print(f"missed: {label}: {name}")
        for label, name, role in unconfirmed:
            print(f"unconfirmed: {label}: {role} {name}")
        for case in static_cases:
            for unresolved in case.access.unresolved_statements[:1]:
                print(f"unresolved: {case.label}: {unresolved.reason}: {unresolved.statement[:80]}")
        edges = sum(len(case.edges) for case in scored_cases)
        ground_truth_count = sum(case.ground_truth is not None for case in cases)
        resolved_count = sum(not case.access.unresolved_statements for case in static_cases)
        print(f"Objects: {len(cases)}, of which {ground_truth_count} have a ground truth")
        print(f"Edges missed silently: {len(missed)} (and {len(key_checks)} foreign key checks)")
        print(f"Inferred edges confirmed: {_format_fraction(edges - len(unconfirmed), edges)}")
        resolved_fraction = _format_fraction(resolved_count, len(static_cases))
        print(f"Without dynamic SQL, and need no declaration: {resolved_fraction}")


def _format_fraction(count: int, total: int) -> str:
    return f"{count} of {total} ({count / total:.1%})" if total else "none"
