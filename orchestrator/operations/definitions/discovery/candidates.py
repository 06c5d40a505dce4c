"""The scripts and procedures that may become processes, and those that are omitted."""

from collections.abc import Callable, Sequence
from copy import replace
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from orchestrator.importer.loads import ImportedLoad
from orchestrator.inference import Catalog, TableAccess, analyze_object
from orchestrator.inference.process_analyzer import AnalysisResult
from orchestrator.inference.summary import SqlAction
from orchestrator.model.kinds import ProcessKind
from orchestrator.model.names import get_table_key, matches_pattern, normalize_name, quote_name_part
from orchestrator.model.process import Definition


class OmissionReason(StrEnum):
    UNREADABLE = "unreadable"
    DEFINITION = "definition"
    DEPLOYMENT = "deployment"
    DROP = "drop"
    NO_EFFECT = "no_effect"
    EXISTING_TABLE = "existing_table"
    CALLED = "called"


class Omission(NamedTuple):
    #: A file's path or a procedure's name.
    name: str
    reason: OmissionReason
    #: Why a file could not be read.
    cause: str | None = None


@dataclass
class ProcessCandidate:
    """A discovered script or procedure, which may become a process."""

    definition: Definition
    access: TableAccess
    #: The script's file, and its path for the process file. Both are None for a procedure.
    path: Path | None = None
    script_path: str | None = None
    has_includes: bool = False
    #: The script's path for messages.
    display_path: str | None = None
    #: False for a procedure that is only in a file, where inference would not find it.
    is_deployed: bool = True
    review_notes: list[str] = field(default_factory=list)
    #: The sequence that replaces a master procedure or a driver script.
    load: ImportedLoad | None = None


@dataclass
class Discovery:
    """What `discover` has found so far."""

    connection: str
    group: str
    notes: list[str]
    candidates: list[ProcessCandidate] = field(default_factory=list)
    omissions: list[Omission] = field(default_factory=list)
    #: The discovered scripts that define procedures, by display path.
    definition_scripts: dict[str, str] = field(default_factory=dict)
    packages: list[Path] = field(default_factory=list)
    package_loads: list[ImportedLoad] = field(default_factory=list)

    def add_result(self, result: ProcessCandidate | Omission) -> None:
        if isinstance(result, Omission):
            self.omissions.append(result)
        else:
            self.candidates.append(result)

    def omit_called(self, is_called: Callable[[ProcessCandidate], bool]) -> None:
        names = (c.definition.name for c in self.candidates if is_called(c))
        self.omissions += (Omission(name, OmissionReason.CALLED) for name in names)
        self.candidates = [c for c in self.candidates if not is_called(c)]


class NameFilter(NamedTuple):
    """The patterns of `--include` and `--exclude`."""

    includes: Sequence[str] = ()
    excludes: Sequence[str] = ()

    def is_selected(self, *names: str) -> bool:
        """Return whether the file or procedure that has all of `names` is to be discovered."""

        def has_match(patterns: Sequence[str]) -> bool:
            return any(
                matches_pattern(variant, name)
                for pattern in (pattern.replace("\\", "/") for pattern in patterns)
                # `**/` also matches no directory, and a directory matches its contents.
                for variant in (pattern, pattern.replace("**/", ""), f"{pattern.rstrip('/')}/*")
                for name in names
            )

        return (not self.includes or has_match(self.includes)) and not has_match(self.excludes)


def list_procedure_names(name: str) -> tuple[str, str]:
    """Return the names by which a `NameFilter` matches the procedure `name`."""
    return normalize_name(name), get_table_key(name)


def build_procedure_candidate(
    template: Definition, name: str, catalog: Catalog, *, is_deployed: bool
) -> ProcessCandidate | Omission:
    access = analyze_object(name, catalog)
    if list_lost_objects(access) and not list_filled_tables(access):
        return Omission(name, OmissionReason.DROP)
    if not (access.writes or access.indexes or access.unresolved_statements):
        return Omission(name, OmissionReason.NO_EFFECT)
    has_database = normalize_name(name).count(".") > 1
    full_name = name if has_database else f"{quote_name_part(template.connection or '')}.{name}"
    definition = replace(
        template,
        name=full_name,
        kind=ProcessKind.PROCEDURE,
        body=name,
        is_resource=True,
        inferred=AnalysisResult(access, None).inferred,
    )
    return ProcessCandidate(definition, access, is_deployed=is_deployed)


def list_lost_objects(access: TableAccess) -> list[str]:
    """Return the objects that `access` drops and does not create."""
    created_names = set(access.list_written_objects(SqlAction.DEFINE))
    return [n for n in access.list_written_objects(SqlAction.DROP) if n not in created_names]


def list_filled_tables(access: TableAccess) -> list[str]:
    """Return the objects that `access` creates, or whose rows it adds or updates."""
    return access.list_written_objects(
        SqlAction.DEFINE, SqlAction.INSERT, SqlAction.UPDATE, SqlAction.REFRESH
    )
