"""Groups the consecutive statements that share session state, and so must run in one process."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from orchestrator.importer.sql.dataflow import Dataflow, analyze_dataflow
from orchestrator.importer.sql.dialect import ImportDialect
from orchestrator.importer.sql.routines import RoutineIndex, SessionUse, list_names
from orchestrator.importer.sql.statements import GENERATED_KEY, STATEMENT_STATUS, SerialStatement


class _Span(NamedTuple):
    first: int
    last: int
    #: What the statements share. It is empty if that needs no explanation.
    state: str = ""


@dataclass
class StatementGroup:
    """The statements whose indexes are from `first` to `last`, inclusive."""

    first: int
    last: int
    shared_states: dict[str, None] = field(default_factory=dict)

    @property
    def indexes(self) -> range:
        return range(self.first, self.last + 1)


class GroupedProgram:
    def __init__(
        self, statements: Sequence[SerialStatement], routines: RoutineIndex, dialect: ImportDialect
    ) -> None:
        self.statements, self._routines, self._dialect = statements, routines, dialect
        self.uses: dict[int, SessionUse] = {
            index: routines.get_session_use(statement)
            for index, statement in enumerate(statements)
            if statement.is_work
        }
        output_callers = {index for index, use in self.uses.items() if use.may_have_outputs}
        self.flow: Dataflow = analyze_dataflow(statements, output_callers)
        self._add_dynamic_sql_uses()
        spans = [
            *(_Span(index, index) for index in self.uses),
            *self._find_variable_spans(),
            *self._find_object_spans(),
            *self._find_nested_spans(),
            *self._find_lasting_spans(),
            *self._find_file_spans(),
        ]
        groups: list[StatementGroup] = []
        for first, last, state in sorted(spans):
            if not groups or first > groups[-1].last:
                groups.append(StatementGroup(first, last))
            groups[-1].last = max(groups[-1].last, last)
            if state and first < last:
                groups[-1].shared_states[state] = None
        self.groups = [group for group in groups if self.list_work(group)]

    def list_work(self, group: StatementGroup) -> list[int]:
        return [index for index in group.indexes if index in self.uses]

    def is_nontransactional(self, group: StatementGroup) -> bool:
        # A COMMIT in PL/pgSQL is not work, but a group can contain it.
        return any(self.uses[index].is_nontransactional for index in self.list_work(group)) or any(
            self._routines.get_session_use(statement).is_nontransactional
            for statement in self.list_contents(group)
            if statement.is_pure and statement.is_procedural
        )

    def list_constants(self, group: StatementGroup) -> list[int]:
        """Return the assignments before `group` that the group must repeat, in order."""
        pending, constants = list(group.indexes), set()
        while pending:
            for origin in self.flow.origins.get(pending.pop(), {}).values():
                if origin < group.first and origin not in constants:
                    constants.add(origin)
                    pending.append(origin)
        return sorted(constants)

    def list_contents(self, group: StatementGroup) -> list[SerialStatement]:
        """Return the statements of `group`, without the messages that need variables."""
        return [
            self.statements[index]
            for index in group.indexes
            if index in self.flow.required or self.statements[index].variables <= {STATEMENT_STATUS}
        ]

    def _add_dynamic_sql_uses(self) -> None:
        """Add the session use of the SQL in assignments to the next statement that can run it."""
        assignments: list[SerialStatement] = []
        for index in sorted(self.flow.required):
            if self.statements[index].is_pure:
                assignments.append(self.statements[index])
            elif (use := self.uses.get(index)) and use.is_opaque:
                facts = (f for s in assignments for f in self._routines.get_session_use(s).facts)
                self.uses[index], assignments = use._replace(facts=[*use.facts, *facts]), []

    def _find_variable_spans(self) -> Iterator[_Span]:
        for index, origins in self.flow.origins.items():
            for variable, origin in origins.items():
                if variable in (STATEMENT_STATUS, GENERATED_KEY):
                    yield _Span(origin, index, variable.name)
                elif origin not in self.flow.constants:
                    yield _Span(origin, index, f"the variable {variable.name}")

    def _find_object_spans(self) -> Iterator[_Span]:
        """Yield a span between every two uses of a temporary table, a cursor or the like."""
        # The names are in the order of their last use.
        last_users: dict[str, int] = {}
        for index, use in self.uses.items():
            used_names = use.find_words(last_users.keys())
            if use.is_opaque:
                # The span of the first name contains the spans of all others.
                for name, first in islice(last_users.items(), 1):
                    yield _Span(first, index, f"the temporary object {name}")
            removal = self._dialect.patterns.removal.fullmatch(use.code)
            removed_names = used_names.intersection(list_names(removal[1]) if removal else ())
            for name in used_names:
                yield _Span(last_users.pop(name), index, f"the temporary object {name}")
            last_users |= dict.fromkeys((used_names | use.created_names) - removed_names, index)

    def _find_nested_spans(self) -> Iterator[_Span]:
        depths: Counter[str] = Counter()
        for index, statement in enumerate(self.statements):
            for state in +depths:
                yield _Span(index - 1, index, state)
                if statement.setting_key and self._dialect.has_transactional_settings:
                    yield _Span(index, len(self.statements) - 1, "a setting in a transaction")
            depths += Counter(statement.nesting_changes)

    def _find_lasting_spans(self) -> Iterator[_Span]:
        scope_ends = {statement.scope: index for index, statement in enumerate(self.statements)}
        for index, use in self.uses.items():
            statement = self.statements[index]
            if statement.may_return:
                yield _Span(index, scope_ends[statement.scope], "a RETURN")
            state = use.lasting_state and f"the session state of `{use.lasting_state}`"
            if state := statement.lasting_state or state:
                yield _Span(index, len(self.statements) - 1, state)

    def _find_file_spans(self) -> Iterator[_Span]:
        for index, statement in enumerate(self.statements[1:], 1):
            if statement.file_part and statement.file_part is self.statements[index - 1].file_part:
                yield _Span(index - 1, index)
