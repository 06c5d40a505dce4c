"""Imports the SQL of one connection: a script, the file of a master procedure, or a live master."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from orchestrator.config.process_files.writer import ProcessEntry
from orchestrator.config.project import PROCESS_DIRECTORY
from orchestrator.databases.catalog import CatalogObject, ObjectKind
from orchestrator.databases.postgresql.copy_command import prefix_copy_path
from orchestrator.importer.loads import CHECK_PREFIX, ImportedLoad, build_source_error
from orchestrator.importer.sql.dialect import ImportDialect
from orchestrator.importer.sql.postgres import PostgresDialect
from orchestrator.importer.sql.routines import RoutineIndex, get_database_name
from orchestrator.importer.sql.source_text import SourceText
from orchestrator.importer.sql.splitter import LoadSplitter
from orchestrator.importer.sql.sqlite import SqliteDialect
from orchestrator.importer.sql.statements import Routine, SerialStatement, UnsplittableError
from orchestrator.importer.sql.steps import StepBuilder
from orchestrator.importer.sql.tsql import TsqlDialect
from orchestrator.importer.sql.working_directory import DriverScript
from orchestrator.inference import Catalog, LiveCatalog
from orchestrator.inference.names import ObjectName
from orchestrator.inference.summary import NameParts
from orchestrator.model.errors import InvalidConfigurationError, InvalidInputError, SourceLocation
from orchestrator.model.formatting import format_names
from orchestrator.model.kinds import ProcessKind
from orchestrator.model.names import quote_name_part, split_name
from orchestrator.model.process import Definition

_DIALECTS = {d.name: d for d in (TsqlDialect(), PostgresDialect(), SqliteDialect())}
#: The statements that accompany a definition in its file, and are not part of a nightly load.
_DEPLOYMENT = re.compile(
    r"\b(?:drop|create|alter)\s+(?:proc|procedure|function|schema)\b|^(?:grant|revoke|comment)\b"
    r"|\bsp_addextendedproperty\b"
)
_DATA_CHANGE = re.compile(r"\b(?:insert|update|delete|merge|truncate|table)\b")
_ROUTINE_KEYWORD = re.compile(r"\b(?:proc|procedure|function|trigger)\b", re.IGNORECASE)
#: A word that ends a string is usually an argument, such as a name for a deployment log.
_UNQUOTED_WORD = re.compile(r"[\w#]++(?!')")
#: The options that SQL Server stores with a procedure.
_STORED_OPTION = re.compile(r"\b(?:ANSI_NULLS|QUOTED_IDENTIFIER)\b.*\bOFF$", re.IGNORECASE)


class SqlImporter:
    def __init__(
        self,
        connection: str,
        catalog: Catalog,
        live_catalog: LiveCatalog | None,
        definition_scripts: Mapping[str, str],
        project_directory: Path,
    ) -> None:
        """`catalog` has the objects of both `live_catalog` and `definition_scripts`."""
        self._connection, self._catalog = connection, catalog
        self._is_catalog_complete = bool(definition_scripts) or catalog.is_complete("")
        self._dialect: ImportDialect = _DIALECTS[catalog.dialect]
        self._routines = RoutineIndex(self._dialect, catalog.default_database)
        self._steps = StepBuilder(
            self._dialect, catalog.summary_cache, connection, project_directory / PROCESS_DIRECTORY
        )
        self._project_directory = project_directory
        for path, text in definition_scripts.items():
            # The procedures of a malformed script are reported as unavailable if they are called.
            with suppress(InvalidConfigurationError, UnsplittableError):
                if _ROUTINE_KEYWORD.search(text):
                    self._parse_script(SourceText.from_text(text, SourceLocation(path)))
        if live_catalog:
            self._add_live_routines(live_catalog)

    @property
    def dialect(self) -> str:
        return self._dialect.name

    def import_file(
        self, path: Path, text: str, encoding: str, procedure: str | None = None
    ) -> ImportedLoad:
        """Import the script `text` of `path`, or the master procedure that it defines."""
        script = DriverScript(path, text, self._dialect, encoding)
        working_directory = script.find_working_directory(self._project_directory)
        parts = script.expand_commands(working_directory)
        statements = self._parse_script(SourceText.from_parts(parts, self._dialect.name))
        self._relocate_copied_files(statements, working_directory)
        routines = [s.routine for s in statements if s.routine and s.routine.is_callable]
        work = [s for s in statements if s.is_work and not s.routine]
        if procedure or (routines and all(map(self._is_deployment, work))):
            master = (
                self._get_routine(procedure) if procedure else self._choose_master(path, routines)
            )
            load = self._import_routine(master, self._list_stored_settings(statements, master))
            comment = f"{CHECK_PREFIX}No process runs {path.name}. Deploy its procedures first."
            is_needed = sum(bool(s.routine) for s in statements) > 1 or len(load.entries) == 1
            return load._replace(comments=[comment, *load.comments]) if is_needed else load
        if (
            len(work) == 1
            and (block := work[0].block)
            and statements[-1] is work[0]
            and not routines
        ):
            with suppress(UnsplittableError):
                load = self._create_splitter().split_routine(block, statements)
                return load._replace(name=path.stem)
        load = self._create_splitter().split_script(path.stem, statements, is_whole_load=True)
        comments = (
            f"{CHECK_PREFIX}{path.name} creates the procedure {name}, and no step calls it by "
            "name. If that procedure is the load, import it with the option procedure."
            for name in self._list_uncalled_masters(routines, work)
        )
        return load._replace(comments=[*comments, *load.comments])

    def import_procedure(self, name: str) -> ImportedLoad:
        return self._import_routine(self._get_routine(name), ())

    def split_script(self, text: str, location: SourceLocation) -> ImportedLoad:
        """Split `text`, which is one step of a larger load."""
        statements = self._parse_script(SourceText.from_text(text, location))
        return self._create_splitter().split_script(location.file, statements, is_whole_load=False)

    def _relocate_copied_files(
        self, statements: Sequence[SerialStatement], working_directory: Path
    ) -> None:
        """Make each `\\copy` path relative to the project, instead of to `working_directory`."""
        prefix = Path(
            os.path.relpath(working_directory, self._project_directory.resolve())
        ).as_posix()
        for statement in statements:
            if (text := statement.client_text) and text.startswith("\\") and prefix != ".":
                statement.client_text = prefix_copy_path(text, prefix)
                statement.is_rewritten = statement.client_text != text

    def _create_splitter(self) -> LoadSplitter:
        return LoadSplitter(self._dialect, self._routines, self._steps, self._may_exist)

    def _may_exist(self, schema: str, name: str) -> bool:
        entries = self._catalog.find_entries(ObjectName("", schema, name))
        return bool(entries) or not self._is_catalog_complete

    def _parse_script(self, source: SourceText) -> list[SerialStatement]:
        statements = self._dialect.parse_script(source)
        self._routines.add_routines(s.routine for s in statements if s.routine)
        # A call before a routine's definition runs an older version.
        later_names: set[str] = set()
        for statement in reversed(statements):
            if statement.routine:
                later_names.add(statement.routine.name[-1].lower())
            elif statement.call and statement.call.name[-1].lower() in later_names:
                statement.call = None
        return statements

    def _add_live_routines(self, live_catalog: LiveCatalog) -> None:
        def load_routine(listed: CatalogObject) -> Routine | None:
            name, definition = (listed.schema, listed.name), live_catalog.read_definition(listed)
            location, is_trigger = SourceLocation(".".join(name)), listed.kind is ObjectKind.TRIGGER
            return Routine(name, definition, location, not is_trigger) if definition else None

        overloads = defaultdict(list)
        for listed in live_catalog.list_code_objects():
            overloads[(listed.schema, listed.name), listed.table].append(listed)
        for (name, table), objects in overloads.items():
            self._routines.add_loaders(name, [partial(load_routine, o) for o in objects], table)

    def _get_routine(self, name: str) -> Routine:
        overloads = self._routines.list_overloads(tuple(split_name(name)))
        if not overloads:
            raise InvalidInputError(f"Connection '{self._connection}' has no procedure '{name}'.")
        if overloads[1:]:
            raise InvalidInputError(f"'{name}' is overloaded. Import a file with one definition.")
        if overloads[0] is None:
            cause = "The procedure is encrypted, or this login may not view its definition."
            raise build_source_error(SourceLocation(name), cause)
        return overloads[0]

    def _is_deployment(self, statement: SerialStatement) -> bool:
        code = self._routines.get_session_use(statement).code
        has_data_change = _DATA_CHANGE.search(code) and not code.startswith(("grant", "comment"))
        return bool(_DEPLOYMENT.search(code)) and not has_data_change

    def _choose_master(self, path: Path, routines: Sequence[Routine]) -> Routine:
        """Return the only one of `routines` that none of the others calls."""
        masters = self._find_uncalled_routines(routines)
        if len(masters) != 1:
            names = format_names([".".join(name) for name in masters or [r.name for r in routines]])
            cause = f"The file defines several procedures. Choose one with --procedure: {names}."
            raise build_source_error(SourceLocation(str(path)), cause)
        return next(iter(masters.values()))

    def _find_uncalled_routines(self, routines: Sequence[Routine]) -> dict[NameParts, Routine]:
        """Return those of `routines` that none of the others names."""
        called_words = {
            word
            for routine in routines
            for word in self._routines.get_words(routine) - {routine.name[-1].lower()}
        }
        return {r.name: r for r in routines if r.name[-1].lower() not in called_words}

    def _list_uncalled_masters(
        self, routines: Sequence[Routine], work: Sequence[SerialStatement]
    ) -> list[str]:
        """Return the names of the `routines` with several calls that nothing in `work` calls."""
        candidates = self._find_uncalled_routines(routines).values()
        if not (masters := [r for r in candidates if self._routines.count_calls(r) > 1]):
            return []
        codes = (self._routines.get_session_use(s).code for s in work if not self._is_deployment(s))
        words = {word for code in codes for word in _UNQUOTED_WORD.findall(code)}
        return [".".join(r.name) for r in masters if r.name[-1].lower() not in words]

    def _list_stored_settings(
        self, statements: Sequence[SerialStatement], master: Routine
    ) -> list[SerialStatement]:
        """Return the settings among `statements` that apply whenever `master` runs."""
        end = next((i for i, s in enumerate(statements) if s.routine == master), 0)
        settings = {s.setting_key: s for s in statements[:end] if s.setting_key}
        return [
            setting
            for key, setting in settings.items()
            if _STORED_OPTION.search(setting.text)
            or (key == "USE" and not self._routines.is_default_database(setting))
        ]

    def _import_routine(
        self, routine: Routine, settings: Sequence[SerialStatement]
    ) -> ImportedLoad:
        try:
            return self._create_splitter().split_routine(routine, settings)
        except UnsplittableError as error:
            comment = f"It stays whole, because {error}."
        parts = routine.name
        for setting in settings:
            if setting.setting_key == "USE":
                parts = (get_database_name(setting), *("", *routine.name)[-2:])
        name = ".".join(part and quote_name_part(part) for part in parts)
        script = self._dialect.format_function_call(routine)
        definition = Definition(
            name,
            ProcessKind.SQL if script else ProcessKind.PROCEDURE,
            script or name,
            connection=self._connection,
            is_resource=not script,
            infer=True,
        )
        return ImportedLoad(name, [ProcessEntry(definition, [comment])])
