"""Summarizes all the code that a process runs: its script, and the views and routines it uses."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from orchestrator.databases.base import Database
from orchestrator.inference.access_collector import TableAccess
from orchestrator.inference.catalog import KINDS_WITH_CODE, Catalog, CatalogEntry
from orchestrator.inference.names import ObjectName
from orchestrator.inference.summary import SqlAction
from orchestrator.inference.table_access import analyze_object
from orchestrator.model.names import split_name
from orchestrator.model.process import CodeSummary
from orchestrator.model.run_records import compute_digest

#: With only these actions, a second run creates the same object again, or does nothing.
_DEFINING_ACTIONS = frozenset({SqlAction.DEFINE, SqlAction.DROP, SqlAction.REFRESH})
_TRUNCATING_ACTIONS = (SqlAction.TRUNCATE, SqlAction.TRUNCATE_CASCADE)
_TRANSACTION_CONTROL_PATTERN = re.compile(r"(?<!\bON )\b(?:COMMIT|ROLLBACK)\b", re.IGNORECASE)


class _TextTraits(NamedTuple):
    digest: str
    #: As `VolatilityRules.describe_volatility` returns it.
    volatility: str | None = None
    controls_transactions: bool = False
    keeps_identity: bool = False


class _ObjectCode(NamedTuple):
    """The code of a view or a routine, or of a table's triggers."""

    #: Of the definitions that the analysis used, which may be from scripts.
    digests: tuple[str, ...]
    #: Of the definitions that the database has now.
    deployed_traits: tuple[_TextTraits, ...]
    #: A script replaces the deployed view or routine.
    is_replaced: bool
    #: In either version, since a script may deploy its own before the process runs.
    controls_transactions: bool


class CodeSummarizer:
    """Summarizes the processes that were analyzed with `catalog`, which overlays `deployed`."""

    def __init__(self, database: Database, catalog: Catalog, deployed: Catalog) -> None:
        self._database, self._catalog, self._deployed = database, catalog, deployed
        self._code_by_name: dict[str, _ObjectCode] = {}
        self._deployed_reads: dict[str, tuple[str, ...]] = {}

    def summarize_code(self, script: str, access: TableAccess) -> CodeSummary:
        """Return the summary of a process that has `access`. `script` is "" for a procedure."""
        script_traits = self._get_traits(script)
        names = sorted({*access.reads, *access.writes}.difference(access.view_sources))
        # What the process itself defines is in its script, and does not exist before its first run.
        used_code = {name: self._get_code(name) for name in names}
        traits = [
            ("its SQL", script_traits),
            *((name, t) for name, code in used_code.items() for t in code.deployed_traits),
        ]
        volatilities = (f"{subject} {t.volatility}" for subject, t in traits if t.volatility)
        replaced_names = (
            name for name, code in used_code.items() if code.is_replaced and name in access.reads
        )
        deployed_reads = set(chain.from_iterable(map(self._list_deployed_reads, replaced_names)))
        digests = [
            (name, code.digests)
            for name, code in used_code.items()
            if code.digests and name not in access.defines
        ]
        inserted_names = access.list_written_objects(SqlAction.INSERT)
        restarted_names = access.list_written_objects(SqlAction.DROP)
        if not any(t.keeps_identity for _, t in traits):
            restarted_names += access.list_written_objects(*_TRUNCATING_ACTIONS)
        return CodeSummary(
            compute_digest(script_traits.digest, digests),
            next(chain(_describe_write_hazards(access), volatilities), None),
            script_traits.controls_transactions
            or any(code.controls_transactions for code in used_code.values()),
            tuple(name for name in inserted_names if name not in restarted_names),
            tuple(sorted(deployed_reads.difference(access.reads))),
        )

    def _get_code(self, name: str) -> _ObjectCode:
        if name not in self._code_by_name:
            parts = ("", *split_name(name))[-3:]
            object_name = ObjectName(*parts) if len(parts) == 3 else ObjectName("", "", name)
            entries = list(_iterate_code_entries(self._catalog, object_name))
            deployed_entries = list(_iterate_code_entries(self._deployed, object_name))
            traits = [self._get_traits(entry.load_text()) for entry in entries]
            deployed_traits = tuple(self._get_traits(e.load_text()) for e in deployed_entries)
            self._code_by_name[name] = _ObjectCode(
                tuple(sorted(t.digest for t in traits)),
                deployed_traits,
                any(e.kind in KINDS_WITH_CODE and e not in entries for e in deployed_entries),
                any(t.controls_transactions for t in (*traits, *deployed_traits)),
            )
        return self._code_by_name[name]

    def _list_deployed_reads(self, name: str) -> tuple[str, ...]:
        if name not in self._deployed_reads:
            self._deployed_reads[name] = analyze_object(name, self._deployed).reads
        return self._deployed_reads[name]

    def _get_traits(self, text: str) -> _TextTraits:
        def compute_traits() -> _TextTraits:
            sql, rules = (
                self._database.normalize_script(text),
                self._database.get_volatility_rules(),
            )
            return _TextTraits(
                compute_digest(sql),
                rules.describe_volatility(sql) if rules else "is in an unsupported dialect",
                bool(_TRANSACTION_CONTROL_PATTERN.search(sql)),
                bool(rules and rules.keeps_identity(sql)),
            )

        cache = self._catalog.summary_cache
        return _TextTraits(*cache.get_traits(text, self._catalog.dialect, compute_traits))


def merge_code_summaries(summaries: Iterable[CodeSummary]) -> CodeSummary:
    """Return one summary for the members of a target group, whose code may differ."""
    distinct = sorted(set(summaries), key=repr)
    return CodeSummary(
        compute_digest(sorted({summary.digest for summary in distinct})),
        next((summary.hazard for summary in distinct if summary.hazard), None),
        any(summary.controls_transactions for summary in distinct),
        tuple(sorted({name for summary in distinct for name in summary.kept_identities})),
        tuple(sorted({name for summary in distinct for name in summary.deployed_reads})),
    )


def _iterate_code_entries(catalog: Catalog, name: ObjectName) -> Iterator[CatalogEntry]:
    yield from (entry for entry in catalog.find_entries(name) if entry.kind in KINDS_WITH_CODE)
    yield from catalog.get_triggers(name)


def _describe_write_hazards(access: TableAccess) -> Iterator[str]:
    """Yield a clause for each reason why a second run of `access` could change a table."""
    if access.unresolved_statements:
        yield "its SQL has a statement that cannot be analyzed"
    changed_names = (
        name for action, name in access.write_actions if action not in _DEFINING_ACTIONS
    )
    uncleared_names = (name for name in changed_names if name not in access.clears)
    for name in (*access.accumulates, *uncleared_names, *access.uncertain_clears):
        yield f"it changes {name} without always emptying it first"
    for name in access.early_reads:
        yield f"it reads {name} before it writes it"
    for name in access.volatile_calls:
        yield f"it calls {name}, which is compiled and volatile"
