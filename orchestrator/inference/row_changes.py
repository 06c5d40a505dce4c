"""Determines whether SQL is idempotent for each table, from the order of the statements."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from orchestrator.inference.names import ObjectName
from orchestrator.inference.summary import FlowEvent, SqlAction, StepFlag, SummaryStep

_CLEARING_ACTIONS = (SqlAction.TRUNCATE, SqlAction.TRUNCATE_CASCADE, SqlAction.DROP)
_REMOVING_ACTIONS = (*_CLEARING_ACTIONS, SqlAction.DELETE)
_ACCUMULATING_ACTIONS = (SqlAction.INSERT, SqlAction.UPDATE, SqlAction.RENAME)
_ACCUMULATING_FLAGS = (StepFlag.MOVES_ROWS, StepFlag.CHANGES_VALUES)


@dataclass
class _TryBlock:
    #: The tables that are certain to have been cleared when a handler starts.
    entry_keys: frozenset[ObjectName]
    #: The same at the end of the block, and at the end of each of its handlers so far.
    exit_keys: list[frozenset[ObjectName]]


class RowChangeTracker:
    """Classifies row changes. Pass every use of a permanent table to `add_use`, in order."""

    def __init__(self) -> None:
        self._actions: dict[ObjectName, set[SqlAction]] = {}
        self._cleared: dict[ObjectName, ObjectName] = {}
        self._moved: dict[ObjectName, ObjectName] = {}
        self._drained: dict[ObjectName, ObjectName] = {}
        self._accumulated: dict[ObjectName, ObjectName] = {}
        #: The tables that are certain to have been cleared before the current step.
        self._certain_keys: frozenset[ObjectName] = frozenset()
        #: The tables that were in `_certain_keys` at an earlier step, and were then removed.
        self._retracted_keys: frozenset[ObjectName] = frozenset()
        self._try_blocks: list[_TryBlock] = []
        #: See `FlowEvent.LIMIT`.
        self._is_limited = False
        self.rollback_count = 0

    def iterate_alternatives[T](self, alternatives: Sequence[T]) -> Iterator[T]:
        """Yield `alternatives`, of which only one runs. Add the uses of each before the next.

        No alternative relies on a table that another clears, and later uses rely on it only if
        all clear it.
        """
        if len(alternatives) < 2:
            yield from alternatives
            return
        initial_keys, results = self._certain_keys, []
        for alternative in alternatives:
            self._set_certain_keys(initial_keys)
            yield alternative
            results.append(self._certain_keys)
        self._set_certain_keys(frozenset.intersection(*results))

    @contextmanager
    def enter_optional_code(self) -> Iterator[None]:
        """Let no later use rely on a table that is cleared within the `with` block."""
        initial_keys = self._certain_keys
        yield
        if self._certain_keys is not initial_keys:
            self._set_certain_keys(self._certain_keys & initial_keys)

    def add_flow_event(self, event: FlowEvent) -> None:
        match event:
            case FlowEvent.TRY:
                self._try_blocks.append(_TryBlock(self._certain_keys, []))
            case FlowEvent.CATCH:
                block = self._try_blocks[-1]
                block.exit_keys.append(self._certain_keys)
                self._set_certain_keys(block.entry_keys)
            case FlowEvent.RETHROW:
                self._set_certain_keys(self._try_blocks.pop().exit_keys[0])
            case FlowEvent.RESUME:
                exit_keys = self._try_blocks.pop().exit_keys
                self._set_certain_keys(self._certain_keys.intersection(*exit_keys))
            case FlowEvent.ROLLBACK:
                self.rollback_count += 1
                self._set_certain_keys(frozenset())
                for block in self._try_blocks:
                    block.entry_keys = frozenset()
            case FlowEvent.LIMIT:
                self._is_limited = True

    def add_use(self, table: ObjectName, step: SummaryStep, *, is_conditional: bool) -> None:
        key, action = table.key, step.action
        actions = self._actions.setdefault(key, set())
        if key not in self._certain_keys:
            # Rows that are read and then removed are missing from the input of a second run.
            is_removal = action in _REMOVING_ACTIONS or step.flag is StepFlag.DISCARDS_VALUES
            is_consumed = is_removal and SqlAction.READ in actions
            if is_consumed or action in _ACCUMULATING_ACTIONS or step.flag in _ACCUMULATING_FLAGS:
                self._accumulated[key] = table
            if action is SqlAction.RENAME or step.flag is StepFlag.MOVES_ROWS:
                self._moved[key] = table
                if action is not SqlAction.UPDATE:
                    self._drained[key] = table
            if not is_conditional and (
                action in _CLEARING_ACTIONS or step.flag is StepFlag.ALL_ROWS
            ):
                self._cleared.setdefault(key, table)
                if not self._is_limited:
                    self._certain_keys |= {key}
        actions.add(action)

    def add_reads(self, table_keys: Iterable[ObjectName]) -> None:
        for key in table_keys:
            self._actions.setdefault(key, set()).add(SqlAction.READ)

    @property
    def uncertain_keys(self) -> frozenset[ObjectName]:
        """The tables that an earlier step could rely on, and the current step cannot."""
        return self._retracted_keys - self._certain_keys

    @property
    def cleared_tables(self) -> tuple[str, ...]:
        """The tables that a statement empties before any branch, even if it has no effect."""
        return tuple(sorted(map(str, self._cleared.values())))

    @property
    def uncertainly_cleared_tables(self) -> tuple[str, ...]:
        """Those of `cleared_tables` that a successful run may not have emptied."""
        keys = self._cleared.keys() - self._certain_keys
        return tuple(sorted(str(self._cleared[key]) for key in keys))

    @property
    def moved_tables(self) -> tuple[str, ...]:
        """The tables whose earlier rows are transferred by a write, such as a rename."""
        return tuple(sorted(map(str, self._moved.values())))

    @property
    def drained_tables(self) -> tuple[str, ...]:
        """Those of `moved_tables` from which the rows are removed, as by a rename."""
        return tuple(sorted(map(str, self._drained.values())))

    @property
    def accumulated_tables(self) -> tuple[str, ...]:
        """The tables whose contents may differ if the SQL runs twice."""
        return tuple(sorted(map(str, self._accumulated.values())))

    @property
    def keeps_rows(self) -> bool:
        """Whether the SQL only inserts or upserts rows."""
        return all(
            actions <= {SqlAction.READ, SqlAction.INDEX}
            or (
                SqlAction.INSERT in actions
                and actions <= {SqlAction.READ, SqlAction.INDEX, SqlAction.INSERT, SqlAction.UPDATE}
            )
            for actions in self._actions.values()
        )

    def _set_certain_keys(self, keys: frozenset[ObjectName]) -> None:
        self._retracted_keys |= self._certain_keys - keys
        self._certain_keys = keys
