"""Implicit effects of a statement on other tables: cascades, partitions, views and triggers."""

from collections.abc import Sequence

from orchestrator.databases.catalog import LinkKind
from orchestrator.inference.catalog import CatalogEntry, TableLink
from orchestrator.inference.summary import SqlAction, StepFlag, Summary, SummaryStep

ROW_CHANGES = (SqlAction.INSERT, SqlAction.UPDATE, SqlAction.DELETE)

_CASCADE_ACTIONS = {
    (LinkKind.DELETE_DELETES, SqlAction.DELETE): SqlAction.DELETE,
    (LinkKind.DELETE_UPDATES, SqlAction.DELETE): SqlAction.UPDATE,
    (LinkKind.UPDATE_UPDATES, SqlAction.UPDATE): SqlAction.UPDATE,
    (LinkKind.FOREIGN_KEY, SqlAction.TRUNCATE_CASCADE): SqlAction.TRUNCATE_CASCADE,
    (LinkKind.HISTORY, SqlAction.UPDATE): SqlAction.INSERT,
    (LinkKind.HISTORY, SqlAction.DELETE): SqlAction.INSERT,
}


def get_cascade_step(step: SummaryStep, link: TableLink) -> SummaryStep | None:
    """Return the step that `step` causes on `link.other_table`.

    Return None if `step` does not propagate through `link`.
    """
    if link.kind in (LinkKind.PARTITION, LinkKind.INHERITANCE):
        is_parent_only = link.kind is LinkKind.INHERITANCE and step.action in (
            SqlAction.INSERT,
            SqlAction.INDEX,
        )
        return None if is_parent_only or step.flag is StepFlag.ONLY else step
    if link.kind is LinkKind.REFERS_TO:
        # The server revalidates a foreign key when the type of one of its columns changes.
        is_revalidated = step.action is SqlAction.ALTER and not set(step.details).isdisjoint(
            link.columns
        )
        return (
            step._replace(action=SqlAction.READ, flag=StepFlag.ONLY, details=())
            if is_revalidated
            else None
        )
    is_key_unchanged = step.details and link.columns and set(step.details).isdisjoint(link.columns)
    if link.kind is LinkKind.UPDATE_UPDATES and is_key_unchanged:
        return None
    action = _CASCADE_ACTIONS.get((link.kind, step.action))
    # No flag propagates. After ALL_ROWS, for example, a row whose foreign key is NULL remains.
    return step._replace(action=action, flag=None, details=()) if action else None


def apply_write_to_view(
    view_body: Summary, write_action: SqlAction, *, moves_rows: bool
) -> Summary:
    """Return `view_body` with `write_action` applied to each of its row sources.

    Which tables of a join are modified depends on the written columns, so every table is included.
    """
    steps = []
    for step in view_body:
        if step.flag is not StepFlag.SOURCE:
            steps.append(step)
        elif step.action is SqlAction.CALL:
            steps.append(
                step._replace(action=SqlAction.UNRESOLVED, details=("writes through a function",))
            )
        else:
            flag = StepFlag.MOVES_ROWS if moves_rows else step.flag
            steps.append(step._replace(action=write_action, flag=flag))
    return tuple(steps)


def get_fired_triggers(step: SummaryStep, triggers: Sequence[CatalogEntry]) -> list[CatalogEntry]:
    """Return the `triggers` that `step` fires."""
    event = SqlAction.TRUNCATE if step.action is SqlAction.TRUNCATE_CASCADE else step.action
    # A trigger with a hidden definition has no known events, so any row change may fire it.
    return [trigger for trigger in triggers if event in (trigger.definition.details or ROW_CHANGES)]
