"""Decides which scripts of a directory, and which of their procedures, become processes."""

import os
import re
from collections.abc import Callable, Iterator
from copy import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from orchestrator.config.project import PROCESS_DIRECTORY, Project
from orchestrator.databases.base import Database
from orchestrator.databases.catalog import ObjectKind
from orchestrator.inference import (
    Catalog,
    ChainedCatalog,
    FileCatalog,
    TableAccess,
    analyze_object,
    analyze_script,
)
from orchestrator.inference.process_analyzer import AnalysisResult
from orchestrator.inference.summary import SqlAction
from orchestrator.model.formatting import format_names
from orchestrator.model.names import normalize_name, split_name
from orchestrator.model.process import Definition, OutputTable, WriteMode
from orchestrator.operations.definitions.discovery.candidates import (
    Discovery,
    NameFilter,
    Omission,
    OmissionReason,
    ProcessCandidate,
    build_procedure_candidate,
    list_lost_objects,
    list_procedure_names,
)
from orchestrator.operations.definitions.discovery.script_roles import ScriptRole, classify_script
from orchestrator.operations.definitions.discovery.source_files import (
    SourceFiles,
    expand_source_files,
)
from orchestrator.operations.definitions.discovery.teardowns import omit_teardowns

#: Matches a path below the source: SSDT's and Flyway's conventions, and common directory names.
_DEPLOYMENT_PATH_PATTERN = re.compile(
    r"(?<![a-z])(?:pre|post)[-_. ]?deploy|(?:^|/)(?:deploy(?:ments?)?|migrations?)/"
    r"|(?:^|/)[VU]\d[\d._]*__",
    re.IGNORECASE,
)
_REASONS_BY_ROLE = {
    ScriptRole.DEPENDENT_DDL: OmissionReason.DEFINITION,
    ScriptRole.DEFINITION: OmissionReason.DEFINITION,
    ScriptRole.DATABASE_SETUP: OmissionReason.DEPLOYMENT,
    ScriptRole.DROP: OmissionReason.DROP,
    ScriptRole.NO_EFFECT: OmissionReason.NO_EFFECT,
}
_DDL_ROLES = (ScriptRole.REPEATABLE_DDL, ScriptRole.DEPENDENT_DDL, ScriptRole.DEFINITION)

type _Results = dict[Path, ProcessCandidate | Omission]


class _Script(NamedTuple):
    path: Path
    text: str
    access: TableAccess
    role: ScriptRole


class ScriptSelector:
    def __init__(
        self,
        project: Project,
        files: SourceFiles,
        template: Definition,
        database: Database,
        database_catalog: Catalog,
    ) -> None:
        self._project = project
        self._files = files = expand_source_files(project, files, database_catalog.dialect)
        self._directory = files.directory
        self._template = template
        self._database = database
        self._database_catalog = database_catalog
        self._file_catalog = FileCatalog(
            {str(path): text for path, text in files.texts.items()},
            database_catalog.dialect,
            database_catalog.summary_cache,
            database_catalog.default_database,
        )
        self._catalog = ChainedCatalog(self._file_catalog, database_catalog)
        self._common_directory = os.path.commonpath(
            [path.parent for path in files.texts] or [files.directory]
        )
        self._is_in_database_project: Callable[[Path], bool] = cache(self._has_project_file)
        self._get_script = cache(self._analyze_script)

    def add_results(self, discovery: Discovery, name_filter: NameFilter) -> None:
        """Add a candidate or an omission for each file and procedure that `name_filter` selects."""

        def is_selected(path: Path) -> bool:
            return name_filter.is_selected(*self._list_filter_names(path))

        results = self._select_scripts([*filter(is_selected, self._files.texts)])
        for path in filter(is_selected, self._files.errors):
            name, cause = self._project.format_path(path), self._files.errors[path]
            results[path] = Omission(name, OmissionReason.UNREADABLE, cause)
        self._omit_included_files(results)
        for result in (*results.values(), *self._select_procedures(discovery, name_filter)):
            discovery.add_result(result)
        omit_teardowns(discovery, self._catalog)
        discovery.packages += filter(is_selected, self._files.packages)

    def _select_procedures(
        self, discovery: Discovery, name_filter: NameFilter
    ) -> Iterator[ProcessCandidate | Omission]:
        """Yield a result for each procedure of a script that only defines objects."""
        names_by_key: dict[str, str] = {}
        for path, text in self._files.texts.items():
            names = self._list_objects(path, ObjectKind.PROCEDURE)
            if names and self._get_script(path).role is ScriptRole.DEFINITION:
                discovery.definition_scripts[self._project.format_path(path)] = text
                path_names = self._list_filter_names(path)
                for name in names:
                    if name_filter.is_selected(*path_names, *list_procedure_names(name)):
                        names_by_key[normalize_name(name)] = name
        for name in names_by_key.values():
            is_deployed = analyze_object(name, self._database_catalog).kind is not None
            yield build_procedure_candidate(
                self._template, name, self._catalog, is_deployed=is_deployed
            )

    def _select_scripts(self, paths: list[Path]) -> _Results:
        scripts = list(map(self._get_script, paths))
        rebuilt_tables = {
            normalize_name(name)
            for path, _, access, role in scripts
            if role is ScriptRole.LOAD
            and not (self._is_deployment(path) or self._files.included_paths[path])
            for name in access.list_written_objects(SqlAction.DEFINE)
        }
        rebuilt_tables.update(
            normalize_name(self._qualify_name(_get_table_name(script.path)))
            for script in scripts
            if script.role is ScriptRole.QUERY and not self._has_table(script)
        )
        results = {script.path: self._select_script(script, rebuilt_tables) for script in scripts}
        _note_omitted_resets(scripts, results)
        return results

    def _omit_included_files(self, results: _Results) -> None:
        """Omit each file that a driver or a deployment script in `results` includes."""
        reasons: dict[Path, OmissionReason] = {}
        for path, result in results.items():
            for included_path in self._files.included_paths.get(path, ()):
                if isinstance(result, ProcessCandidate):
                    reasons[included_path] = OmissionReason.CALLED
                elif result.reason is OmissionReason.DEPLOYMENT and isinstance(
                    results.get(included_path), ProcessCandidate
                ):
                    reasons.setdefault(included_path, OmissionReason.DEPLOYMENT)
        for path in reasons.keys() & results.keys():
            results[path] = Omission(self._project.format_path(path), reasons[path])

    def _list_filter_names(self, path: Path) -> tuple[str, ...]:
        """Return the names by which a `NameFilter` matches the file `path`."""
        relative_path = path.relative_to(self._directory).as_posix()
        return relative_path, self._project.format_path(path), path.name, path.stem

    def _analyze_script(self, path: Path) -> _Script:
        text, catalog = self._files.texts[path], self._catalog
        access = analyze_script(text, catalog)
        summary = catalog.summary_cache.get_summary(text, catalog.dialect)
        role = classify_script(text, self._database.split_script(text), summary, access)
        return _Script(path, text, access, role)

    def _includes_teardown(self, path: Path, rebuilt_tables: set[str]) -> bool:
        """Return whether `path` includes a DROP script for an object that no load creates."""
        paths = self._files.included_paths[path]
        return any(
            script.role is ScriptRole.DROP
            and not rebuilt_tables.issuperset(
                map(normalize_name, list_lost_objects(script.access) or [""])
            )
            for script in map(self._get_script, filter(self._files.texts.__contains__, paths))
        )

    def _select_script(
        self, script: _Script, rebuilt_tables: set[str]
    ) -> ProcessCandidate | Omission:
        path, _, access, role = script
        reason = _REASONS_BY_ROLE.get(role)
        if self._is_deployment(path) or self._includes_teardown(path, rebuilt_tables):
            is_load = reason is None and role not in _DDL_ROLES
            reason = OmissionReason.DEPLOYMENT if is_load else reason or OmissionReason.DEFINITION
        elif role is ScriptRole.DEPENDENT_DDL:
            views = self._list_objects(path, ObjectKind.VIEW)
            sources = (name for view in views for name in analyze_object(view, self._catalog).reads)
            names = (*access.reads, *access.writes, *access.indexes, *sources)
            reason = reason if rebuilt_tables.isdisjoint(map(normalize_name, names)) else None
        elif role is ScriptRole.QUERY and self._has_table(script):
            reason = OmissionReason.EXISTING_TABLE
        elif role is ScriptRole.LOAD and any(
            normalize_name(name) not in rebuilt_tables
            and self._is_permanent_table(name, is_read=name in access.reads)
            for name in list_lost_objects(access)
        ):
            reason = OmissionReason.DROP
        if reason:
            return Omission(self._project.format_path(path), reason)
        return self._build_candidate(script)

    def _is_permanent_table(self, name: str, *, is_read: bool) -> bool:
        """Return whether a script that drops `name` would destroy a table of the schema.

        A load may consume and drop a table that another program creates, which no script defines.
        """
        catalog = self._file_catalog if is_read else self._catalog
        return analyze_object(name, catalog).kind == ObjectKind.TABLE

    def _build_candidate(self, script: _Script) -> ProcessCandidate:
        path, text, access, role = script
        definition = replace(
            self._template,
            name=path.relative_to(self._common_directory).with_suffix("").as_posix(),
            body=text,
            inferred=AnalysisResult(access, None).inferred,
        )
        if role is ScriptRole.QUERY:
            table = OutputTable(
                definition.connection or "",
                _get_table_name(path),
                WriteMode.REPLACE,
                has_metadata_columns=False,
            )
            definition = replace(definition, output_table=table)
        root, absolute_path = self._project.root, path.resolve()
        script_path = (
            os.path.relpath(absolute_path, root / PROCESS_DIRECTORY)
            if absolute_path.is_relative_to(root)
            else str(absolute_path)
        )
        has_includes = bool(self._files.included_paths[path])
        candidate = ProcessCandidate(
            definition, access, path, script_path, has_includes, self._project.format_path(path)
        )
        if procedures := self._list_objects(path, ObjectKind.PROCEDURE):
            candidate.review_notes.append(
                f"It creates {format_names(procedures)}. To run that too, add a process."
            )
        return candidate

    def _list_objects(self, path: Path, kind: ObjectKind) -> list[str]:
        entries = self._file_catalog.list_objects_by_label(str(path))
        return [entry.name for entry in entries if entry.kind is kind]

    def _qualify_name(self, name: str) -> str:
        schema = self._catalog.default_database.search_path[0]
        return name if len(split_name(name)) > 1 else f"{schema}.{name}"

    def _has_table(self, script: _Script) -> bool:
        """Return whether the table that is named after the query `script` has another purpose."""
        name = self._qualify_name(_get_table_name(script.path))
        is_source = normalize_name(name) in map(normalize_name, script.access.reads)
        return is_source or analyze_object(name, self._catalog).kind is not None

    def _is_deployment(self, path: Path) -> bool:
        """Return whether the location of `path` shows that it runs only at deployment."""
        relative_path = path.relative_to(self._directory).as_posix()
        return bool(_DEPLOYMENT_PATH_PATTERN.search(relative_path)) or (
            self._is_in_database_project(path.parent)
        )

    def _has_project_file(self, directory: Path) -> bool:
        return any(directory.glob("*.sqlproj", case_sensitive=False)) or (
            directory != self._directory and self._is_in_database_project(directory.parent)
        )


def _get_table_name(path: Path) -> str:
    """Return the output table for the query at `path`: `orders.sql` or `mart.orders.sql`."""
    return ".".join(re.sub(r"\W", "_", part) or "_" for part in path.stem.split(".", 1))


def _note_omitted_resets(scripts: list[_Script], results: _Results) -> None:
    """Add a note to each candidate that appends to a table which only an omitted script empties."""
    candidates = [result for result in results.values() if isinstance(result, ProcessCandidate)]
    emptied_tables = {normalize_name(n) for c in candidates for n in c.access.clears}
    resetters = {
        normalize_name(name): result.name
        for script in scripts
        if isinstance(result := results[script.path], Omission)
        and script.role is ScriptRole.DEFINITION
        for name in script.access.list_written_objects(SqlAction.DROP)
    }
    for candidate in candidates:
        for name in candidate.access.list_written_objects(SqlAction.INSERT):
            if (key := normalize_name(name)) in resetters and key not in emptied_tables:
                candidate.review_notes.append(
                    f"It adds rows to {name}, which only the omitted {resetters[key]} empties. "
                    "If that script runs before each load, add a process for it."
                )
