"""Splits a script or a master procedure into processes, in their serial order."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from orchestrator.config.credential_patterns import find_credentials
from orchestrator.config.process_files.writer import ProcessEntry
from orchestrator.importer.loads import CHECK_PREFIX, ImportedLoad
from orchestrator.importer.sql import arguments
from orchestrator.importer.sql.dialect import MAX_STATEMENT_COUNT, ImportDialect
from orchestrator.importer.sql.grouping import GroupedProgram, StatementGroup
from orchestrator.importer.sql.handlers import (
    OpenedProgram,
    may_return_early,
    open_try_block,
    remove_final_return,
)
from orchestrator.importer.sql.routines import RoutineIndex
from orchestrator.importer.sql.statements import (
    Constant,
    Exit,
    Routine,
    RoutineBody,
    RoutineCall,
    SerialStatement,
    UnsplittableError,
    Variable,
)
from orchestrator.importer.sql.steps import BARRIER_COMMENT_PREFIX, StepBuilder
from orchestrator.model.errors import InvalidInputError
from orchestrator.model.formatting import format_names
from orchestrator.model.process import RunCondition

_MAX_NESTING_DEPTH = 32
#: A nested procedure is a master if it has this many calls for each of its other statements.
_MIN_CALLS_PER_STATEMENT = 3
#: The PostgreSQL settings that change the routine to which an unqualified name refers.
_PATH_SETTINGS = frozenset({"search_path", "schema", "role", "authorization"})

type _Settings = dict[str, SerialStatement]


class _Context(NamedTuple):
    #: The settings in effect at the start, by key, in the order of their last assignment.
    settings: _Settings
    #: The statements are the whole load, so a process with `runOn` can replace their handler.
    is_whole_load: bool
    #: The routines that are being split, from the outermost.
    callers: tuple[Routine, ...] = ()


class LoadSplitter:
    """Splits one load, and collects the comments that apply to the whole of it."""

    def __init__(
        self,
        dialect: ImportDialect,
        routines: RoutineIndex,
        steps: StepBuilder,
        may_exist: Callable[[str, str], bool],
    ) -> None:
        """`may_exist` tests whether a schema may have an object of a given name."""
        self._dialect, self._routines, self._steps = dialect, routines, steps
        self._may_exist = may_exist
        self._comments: dict[str, None] = {}
        self._unknown_names: set[str] = set()
        self._statement_count = 0

    def split_script(
        self, name: str, statements: Sequence[SerialStatement], *, is_whole_load: bool
    ) -> ImportedLoad:
        entries = self._split_statements(statements, _Context({}, is_whole_load))
        return self._build_load(name, entries)

    def split_routine(self, routine: Routine, settings: Sequence[SerialStatement]) -> ImportedLoad:
        """Raise UnsplittableError if `routine` must run whole."""
        body = self._dialect.parse_routine(routine)
        values = arguments.bind_batch_parameters(body, self._dialect)
        if names := [p.name for v in values.values() for p in v.parameters if p.value is None]:
            self._add_comment(
                f"{CHECK_PREFIX}Give a value to {format_names(names)}, in [parameters] or with "
                "`submit-batch --param`."
            )
        context = _Context(_apply_settings({}, settings), is_whole_load=True)
        entries = self._split_body(routine, body, values, context)
        return self._build_load(".".join(routine.name), entries)

    def _build_load(self, name: str, entries: Sequence[ProcessEntry]) -> ImportedLoad:
        if self._unknown_names:
            self._add_comment(
                f"{CHECK_PREFIX}The definitions of {format_names(sorted(self._unknown_names))} "
                "were not available. These procedures must leave no temporary table or setting "
                "for a later step. Import again with access to the database to verify that."
            )
        return ImportedLoad(name, entries, list(self._comments))

    def _add_comment(self, text: str) -> None:
        self._comments[text] = None

    def _split_body(
        self,
        routine: Routine,
        body: RoutineBody,
        values: arguments.ParameterValues,
        context: _Context,
    ) -> list[ProcessEntry]:
        if find_credentials(routine.definition):
            raise UnsplittableError("its definition has a password")
        self._check_names(routine, body)
        assignments = arguments.build_assignments(routine, body, values, self._dialect)
        context = context._replace(callers=(*context.callers, routine))
        entries = self._split_statements([*assignments, *body.statements], context)
        if len(entries) < 2:
            comments = (comment for entry in entries for comment in entry.comments[1:])
            reasons = (c for c in comments if not c.startswith(BARRIER_COMMENT_PREFIX))
            raise UnsplittableError(" ".join(["it forms one step.", *reasons]).removesuffix("."))
        if self._dialect.has_atomic_routines:
            self._add_comment(
                f"{CHECK_PREFIX}The statements of {'.'.join(routine.name)} shared a transaction. "
                "Each step now commits on its own, and has its own value of now()."
            )
        return entries

    def _check_names(self, routine: Routine, body: RoutineBody) -> None:
        """Raise UnsplittableError if a name in `body` means another object outside `routine`."""
        schema = "".join(routine.name[-2:-1])
        if self._dialect.resolves_in_routine_schema and schema.lower() not in (
            "",
            *self._routines.search_path[:1],
        ):
            for name in self._steps.find_targets(body.statements).unqualified_names:
                if self._may_exist(schema, name):
                    raise UnsplittableError(
                        f"it names {name} without a schema, which means {schema}.{name} only "
                        "inside the procedure"
                    )

    def _split_statements(
        self, statements: Sequence[SerialStatement], context: _Context
    ) -> list[ProcessEntry]:
        self._statement_count += len(statements)
        if self._statement_count > MAX_STATEMENT_COUNT:
            raise InvalidInputError(f"The load has over {MAX_STATEMENT_COUNT:,} statements.")
        statements = remove_final_return(statements)
        opened = open_try_block(statements, self._routines)
        if opened and (entries := self._split_opened_program(opened, context)):
            return entries
        program = GroupedProgram(statements, self._routines, self._dialect)
        return list(self._build_entries(program, program.groups, context))

    def _split_opened_program(
        self, opened: OpenedProgram, context: _Context
    ) -> list[ProcessEntry] | None:
        """Return the processes for `opened`, or None if its TRY block must stay whole."""
        program = GroupedProgram(opened.statements, self._routines, self._dialect)
        handler = StatementGroup(opened.handler_start, opened.remainder_start - 1)
        remainder = StatementGroup(opened.remainder_start, len(opened.statements) - 1)
        final_groups = [group for group in (handler, remainder) if program.list_work(group)]
        if opened.handler_exit and not handler.indexes:
            final_groups = []
        suppresses_errors = opened.handler_exit is not Exit.FAILURE
        if (final_groups or suppresses_errors) and not context.is_whole_load:
            return None
        if not all(_can_run_after_error(program, group, opened) for group in final_groups):
            return None
        groups = [g for g in program.groups if not final_groups or g.last < handler.first]
        entries = list(self._build_entries(program, groups, context._replace(is_whole_load=False)))
        if len(entries) < 2:
            return None
        settings = _apply_settings(context.settings, opened.statements[: handler.first])
        for group in final_groups:
            entry = self._steps.build_entry(
                program, group, list(settings.values()), is_handler=group is handler
            )
            if group is handler:
                entry = _convert_to_handler(entry)
            elif not opened.handler_exit:
                definition = entry.definition._replace(run_on=RunCondition.COMPLETION)
                entry = entry._replace(definition=definition)
            entries.append(entry)
        if suppresses_errors:
            self._add_comment("The load suppressed its errors. An error now fails the batch.")
        return entries

    def _build_entries(
        self, program: GroupedProgram, groups: Sequence[StatementGroup], context: _Context
    ) -> Iterator[ProcessEntry]:
        position, is_whole_load = 0, context.is_whole_load and len(groups) == 1
        for group in self._steps.merge_writers(program, groups):
            settings = _apply_settings(context.settings, program.statements[position : group.first])
            context, position = _Context(settings, is_whole_load, context.callers), group.first
            try:
                entries, comments = self._split_call(program, group, context), []
            except UnsplittableError as error:
                entries, comments = [], [f"The called procedure stays whole, because {error}."]
            if not entries:
                entry = self._steps.build_entry(program, group, list(settings.values()))
                entries = [entry._replace(comments=[*entry.comments, *comments])]
            yield from entries
        self._unknown_names.update(*(use.unknown_names for use in program.uses.values()))
        if len(program.flow.required) < len(program.statements):
            self._add_comment(
                "The statements that only print or time the steps are omitted. The store records "
                "the duration of each process."
            )

    def _split_call(
        self, program: GroupedProgram, group: StatementGroup, context: _Context
    ) -> list[ProcessEntry]:
        """Return the steps of the nested master that `group` calls, or none if it calls no master.

        Raise UnsplittableError if the master must run whole.
        """
        call = program.statements[group.first].call if group.first == group.last else None
        if not (call and (routine := self._find_routine(call, context.settings))):
            return []
        if self._routines.count_calls(routine) < 2:
            return []
        if routine in context.callers or len(context.callers) >= _MAX_NESTING_DEPTH:
            raise UnsplittableError("it is recursive")
        body = self._dialect.parse_routine(routine)
        if not _is_master(body):
            return []
        if may_return_early(body.statements):
            raise UnsplittableError("it can return early, or return a code")
        get_value = partial(_get_constant_value, program, group.first)
        values = arguments.bind_arguments(body, call, get_value)
        return self._split_body(routine, body, values, context)

    def _find_routine(self, call: RoutineCall, settings: _Settings) -> Routine | None:
        """Return the routine that `call` runs, or None if that is not certain."""
        if "USE" in settings and not self._routines.is_default_database(settings["USE"]):
            return None
        if _PATH_SETTINGS & settings.keys() and not call.name[1:]:
            return None
        overloads = self._routines.list_overloads(call.name)
        routine = overloads[0] if len(overloads) == 1 else None
        return routine if routine and routine.is_callable else None


def _is_master(body: RoutineBody) -> bool:
    work = [
        statement
        for outer in body.statements
        for statement in (outer.try_block.body if outer.try_block else [outer])
        if statement.is_work and not (statement.exit or statement.is_guard)
    ]
    call_count = sum(bool(statement.call) for statement in work)
    return call_count >= max(2, _MIN_CALLS_PER_STATEMENT * (len(work) - call_count))


def _can_run_after_error(
    program: GroupedProgram, group: StatementGroup, opened: OpenedProgram
) -> bool:
    """Return whether `group` is independent of the statements that an error can skip."""
    skipped_statements = opened.statements[opened.body_start : group.first]
    return not (
        any(other.first < group.first <= other.last for other in program.groups)
        or any(index >= opened.body_start for index in program.list_constants(group))
        or any(s.setting_key not in (None, "SET XACT_ABORT") for s in skipped_statements)
    )


def _apply_settings(settings: _Settings, statements: Sequence[SerialStatement]) -> _Settings:
    settings = dict(settings)
    for statement in statements:
        if key := statement.setting_key:
            settings.pop(key, None)
            settings[key] = statement
    return settings


def _get_constant_value(program: GroupedProgram, index: int, variable: Variable) -> Constant:
    """Return the value that `variable` has at the statement `index`."""
    if (origin := program.flow.origins[index].get(variable)) is None:
        return Constant("NULL")
    constant = program.statements[origin].constant
    if constant is None or program.flow.origins[origin]:
        raise UnsplittableError(f"its argument {variable.name} is computed")
    return constant._replace(sql=f"CAST({constant.sql} AS {variable.type_sql})")


def _convert_to_handler(entry: ProcessEntry) -> ProcessEntry:
    comment = (
        f"{CHECK_PREFIX}This was the load's error handler. It runs once, after any process has "
        "failed, and the error that it sees only says so. The store has the original error."
    )
    definition = entry.definition._replace(
        name="error handler", run_on=RunCondition.FAILURE, is_barrier=False, transaction=False
    )
    return entry._replace(definition=definition, comments=[*entry.comments[:1], comment])
